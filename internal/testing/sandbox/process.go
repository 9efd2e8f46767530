package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

var errExited = errors.New("the process exited")

// process is a child in a process group of its own, so that Ctrl-C leaves the order of stopping to us.
type process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{} // closed when the process has exited
	err  error         // set before done is closed
}

// run starts a process, logging to NAME.log.
func (c *Cluster) run(name, path string, env []string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command(path, args...), log: c.path(name + ".log"), done: make(chan struct{})}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The developer's own SPILLWAY_* variables would override the settings.
	p.cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SPILLWAY_") }),
		env...)
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	pidFile := c.path(name + ".pid")
	err = os.WriteFile(pidFile, []byte(strconv.Itoa(p.cmd.Process.Pid)+"\n"), 0o600)
	go func() {
		p.err = errors.Join(p.cmd.Wait(), os.Remove(pidFile), log.Close())
		close(p.done)
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes = append(c.processes, p)
	return p, err
}

func (p *process) gone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// exited returns errExited, with the end of the log, once the process is gone.
func (p *process) exited() error {
	if !p.gone() {
		return nil
	}
	return fmt.Errorf("%w (%s):\n%s", errExited, p.cmd.ProcessState, tail(p.log, 15))
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.done
}

// wrap returns a script that runs a control plane binary and leaves NAME.pid and NAME.log, since envtest keeps the
// processes that it starts to itself.
func (c *Cluster) wrap(name string) (string, error) {
	path, err := asset(name)
	if err != nil {
		return "", err
	}
	if err := os.Symlink(path, c.path(name+".bin")); err != nil {
		return "", err
	}
	// Several sandboxes share the cores, so these trade memory for fewer collections.
	const script = `#!/bin/sh
export GOGC=300
[ "$1" = --help ] && exec "$0.bin" --help
echo $$ >"$0.pid"
exec "$0.bin" "$@" >>"$0.log" 2>&1
`
	// A child forked while the script is open for writing would make it "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return c.path(name), os.WriteFile(c.path(name), []byte(script), 0o700)
}

// killWrapped kills a process that wrap started, since a graceful API server waits a minute for its watchers.
// stop is envtest's, which then finds the process gone.
func (c *Cluster) killWrapped(name string, stop func() error) error {
	text, err := os.ReadFile(c.path(name + ".pid"))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("%s.pid: %w", name, err)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("killing %s: %w", name, err)
	}
	return errors.Join(os.Remove(c.path(name+".pid")),
		until(context.Background(), name+" to exit", func(context.Context) error { return stop() }))
}

// reaper is a shell that cleans up when its input closes. The kernel closes it even if this process is killed or
// panics, as a test does at its timeout.
type reaper struct {
	cmd   *exec.Cmd
	input io.Closer
}

func startReaper(dir string) (*reaper, error) {
	cmd := exec.Command("sh", "-c",
		`read -r _; for f in "$0"/*.pid; do [ -f "$f" ] && kill -9 "$(cat "$f")"; done; rm -rf "$0"`, dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &reaper{cmd, input}, nil
}

func (r *reaper) stop() error { return errors.Join(r.input.Close(), r.cmd.Wait()) }

// Ports are picked in turn, so that clusters which start together never get the same one.
var (
	firstPort   = rand.IntN(12000)
	portsPicked atomic.Int32
)

// freeAddress picks a port below the ephemeral range, where no outgoing connection can take it before a child binds it.
func freeAddress() (address string, err error) {
	for range 100 {
		address = net.JoinHostPort(loopback, strconv.Itoa(20000+(firstPort+int(portsPicked.Add(1)))%12000))
		var l net.Listener
		l, err = net.Listen("tcp", address)
		if err == nil {
			return address, l.Close()
		}
	}
	return "", fmt.Errorf("no free port: %w", err)
}
