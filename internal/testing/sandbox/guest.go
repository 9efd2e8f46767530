package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// GuestNode is the node that a real kubelet runs, under Options.Guest.
const GuestNode = "guest"

// The tap device joins the host to the guest, which routes the pods' addresses and the Services'. guest.sh has them
// too.
const hostAddress, guestAddress, kubernetesService = "192.168.77.1", "192.168.77.2", "10.0.0.1"

//go:embed guest.sh
var guestInit []byte

func command(ctx context.Context, name string, args ...string) error {
	if out, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, out)
	}
	return nil
}

// connectGuest adds the tap device, and has the API server listen on it, with a certificate that pods accept too.
func (c *Cluster) connectGuest(ctx context.Context, server *envtest.APIServer) error {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("a guest needs a network namespace with loopback alone, and this one has %s", i.Name)
		}
	}
	for _, line := range []string{"tuntap add dev guest mode tap", "address add " + hostAddress + "/24 dev guest",
		"link set guest up", "route add 10.0.0.0/8 via " + guestAddress} {
		err = errors.Join(err, command(ctx, "ip", strings.Fields(line)...))
	}
	chain, key, failed := cert.GenerateSelfSignedCertKey(hostAddress, []net.IP{net.ParseIP(kubernetesService)}, nil)
	server.Address = hostAddress
	server.Configure().Set("tls-cert-file", c.path(guestCertFile)).Set("tls-private-key-file", c.path("pki/guest.key")).
		Set("advertise-address", hostAddress).Set("endpoint-reconciler-type", "lease").
		Set("enable-aggregator-routing", "false").Set("kubelet-preferred-address-types", "InternalIP")
	return errors.Join(err, failed, os.WriteFile(c.path(guestCertFile), chain, 0o600),
		os.WriteFile(c.path("pki/guest.key"), key, 0o600))
}

const guestCertFile = "pki/guest.crt"

// makeGuestDisks copies the root disk, and packs the guest's init, its credentials and the images into a second one.
func (c *Cluster) makeGuestDisks(ctx context.Context) error {
	dir := c.path("guest")
	err := errors.Join(os.CopyFS(dir, os.DirFS(filepath.Join(c.opts.Guest, "images"))),
		os.WriteFile(filepath.Join(dir, "init"), guestInit, 0o700))
	for name, user := range map[string]envtest.User{
		"kubelet":    {Name: "system:node:" + GuestNode, Groups: []string{"system:nodes"}},
		"kube-proxy": {Name: "system:kube-proxy"},
	} {
		added, failed := c.plane.AddUser(user, &rest.Config{})
		if failed == nil {
			_, failed = c.writeKubeconfig("guest/"+name, added.Config())
		}
		err = errors.Join(err, failed)
	}
	return errors.Join(err,
		command(ctx, "cp", "--sparse=always", filepath.Join(c.opts.Guest, "root.img"), c.path("root.img")),
		command(ctx, "mke2fs", "-q", "-t", "ext4", "-d", dir, c.path("files.img"), "1G"))
}

// BootGuest starts the guest, and returns at once. Its node is ready only once a pod has put a network's configuration
// into /run/cni, which is empty after each boot.
func (c *Cluster) BootGuest(ctx context.Context) (err error) {
	if c.guest == nil {
		if err := c.makeGuestDisks(ctx); err != nil {
			return err
		}
	}
	c.guest, err = c.run("guest", "qemu-system-x86_64", nil,
		"-accel", "tcg,tb-size=1024", "-cpu", "Nehalem", "-smp", "1", "-m", "4096",
		"-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", filepath.Join(c.opts.Guest, "vmlinuz"), "-initrd", filepath.Join(c.opts.Guest, "initrd"),
		"-append", "console=ttyS0 root=/dev/vda rw quiet panic=-1 mitigations=off net.ifnames=0 init=/guest",
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+c.path("root.img"),
		"-drive", "if=virtio,format=raw,readonly=on,file="+c.path("files.img"),
		"-nic", "tap,ifname=guest,script=no,downscript=no,model=virtio-net-pci", "-device", "virtio-rng-pci")
	return err
}

// HaltGuest has the guest write out its disk and stop, with no word to the API server.
func (c *Cluster) HaltGuest(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", guestAddress+":9")
	if err != nil {
		return err
	}
	select {
	case <-c.guest.done:
	case <-ctx.Done():
	}
	return errors.Join(ctx.Err(), conn.Close())
}
