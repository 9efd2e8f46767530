package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// Root returns the top of the checkout, found from the working directory.
var Root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for err == nil {
		if _, missing := os.Stat(filepath.Join(dir, "config", "chart", "Chart.yaml")); missing == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			err = errors.New("the sandbox must run inside a checkout of Spillway")
		}
		dir = filepath.Dir(dir)
	}
	return "", err
})

var built struct {
	sync.Mutex
	targets map[string]bool
}

// build makes a target of the Makefile, which alone knows the build flags, once for each run.
func build(ctx context.Context, target string) error {
	built.Lock()
	defer built.Unlock()
	if built.targets[target] {
		return nil
	}
	root, err := Root()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "make", "--silent", "--no-print-directory", "-C", root, target)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("make %s: %w", target, err)
	}
	if built.targets == nil {
		built.targets = map[string]bool{}
	}
	built.targets[target] = true
	return nil
}

// Binary builds "spillway", "spillway-scheduler", "race/spillway", "released/spillway", or another project's program
// such as "tools/karpenter", and returns its path.
func Binary(ctx context.Context, name string) (string, error) {
	return made(ctx, filepath.Join("bin", name))
}

// Tool returns the path of "helm" or "kubectl" on PATH, or else of one that is built from Go modules.
func Tool(ctx context.Context, name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return made(ctx, "bin/tools/"+name)
}

func made(ctx context.Context, target string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return filepath.Join(root, target), build(ctx, target)
}

// asset returns the path of a control plane binary.
func asset(name string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "bin", "sandbox")
	if other := os.Getenv("KUBEBUILDER_ASSETS"); other != "" {
		dir = other
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(root, dir)
		}
	}
	path, err := exec.LookPath(filepath.Join(dir, name))
	if err != nil {
		return "", fmt.Errorf("the control plane lacks %s (KUBEBUILDER_ASSETS picks the directory): %w", name, err)
	}
	return path, nil
}
