package test

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

var dist = flag.String("dist", "", "the directory of a release's archives; see make test-release")

func output(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func TestReleaseManifests(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	output(t, "..", "make", "package",
		"PACKAGE="+dir, "RELEASE=v9.8.7-rc.1", "IMAGE_REPOSITORY=localhost:5000/team/spillway")
	for name, install := range map[string]func(*testing.T, *sandboxCluster){
		"the chart": func(t *testing.T, c *sandboxCluster) {
			c.installChart(t, filepath.Join(dir, "spillway-9.8.7-rc.1.tgz"), "")
		},
		"install.yaml": func(t *testing.T, c *sandboxCluster) {
			manifests, err := os.ReadFile(filepath.Join(dir, "install.yaml"))
			must(t, errors.Join(err, c.Apply(t.Context(), manifests)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, sandbox.Options{Uninstalled: true})
			c.addNodes(t, sandbox.Nodes("real", 2, "cpu=1")...)
			c.addVirtualNode(t, sandbox.GenericVirtualNode("virtual"))
			shop := c.addNamespace(t, sandbox.BurstNamespace("shop"))
			install(t, c)
			own := &appsv1.Deployment{}
			must(t, c.objects.Get(t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: sandbox.Name}, own))
			must(t, equal("the image", own.Spec.Template.Spec.Containers[0].Image, "localhost:5000/team/spillway:v9.8.7-rc.1"))
			c.waitRolledOut(t, own)
			c.startReplica(t)
			c.create(t, sandbox.Deployment(shop, "web", 6, "cpu=400m"))
			c.waitSplit(t, shop, "web", sandbox.Split{Real: 4, Virtual: 2})
			wantRefusal(t, c.tryCritical(t, shop), "no grant")
		})
	}
}

func TestReleaseArchives(t *testing.T) {
	if *dist == "" {
		t.Skip("needs GoReleaser: make test-release")
	}
	sums, err1 := os.ReadFile(filepath.Join(*dist, "checksums.txt"))
	krew, err2 := os.ReadFile(filepath.Join(*dist, "krew", "spillway.yaml"))
	must(t, errors.Join(err1, err2))
	// file returns the one file of a pattern, which the checksums must have.
	file := func(pattern string) (path, sum string) {
		paths, err := filepath.Glob(filepath.Join(*dist, pattern))
		must(t, errors.Join(err, equal("files named "+pattern, len(paths), 1)))
		data, err := os.ReadFile(paths[0])
		sum = fmt.Sprintf("%x", sha256.Sum256(data))
		must(t, errors.Join(err,
			equal("the checksums have "+pattern, strings.Contains(string(sums), sum+"  "+filepath.Base(paths[0])), true)))
		return paths[0], sum
	}
	file("../package/install.yaml")
	file("../package/spillway-*.tgz")
	platforms := []string{
		"linux_amd64.tar.gz", "linux_arm64.tar.gz", "darwin_amd64.tar.gz", "darwin_arm64.tar.gz", "windows_amd64.zip",
	}
	for _, platform := range platforms {
		_, sum := file("spillway_*_" + platform)
		must(t, equal("krew has "+platform, strings.Contains(string(krew), "sha256: "+sum), true))
	}

	dir := t.TempDir()
	archive, _ := file("spillway_*_" + runtime.GOOS + "_" + runtime.GOARCH + ".tar.gz")
	output(t, dir, "tar", "-xzf", archive)
	out := output(t, dir, "./spillway", "explain",
		"-f", "config/samples/shop.yaml", "--snapshot", "config/samples/cluster.yaml")
	if !strings.Contains(strings.Join(strings.Fields(out), " "), "shop Deployment web 30 21 9 0 0") {
		t.Errorf("explain printed\n%s", out)
	}
	t.Log(output(t, dir, "./spillway", "version"))
}
