package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

func (c *Cluster) startControlPlane(ctx context.Context) error {
	if err := c.configureControlPlane(ctx); err != nil {
		return err
	}
	if err := c.plane.Start(); err != nil {
		return err
	}
	if c.opts.Guest != "" {
		chain, err := os.ReadFile(c.path(guestCertFile))
		if err != nil {
			return err
		}
		c.plane.APIServer.CA = chain
	}
	admin, err := c.plane.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters"}}, &rest.Config{QPS: -1})
	if err != nil {
		return err
	}
	c.Config = admin.Config()
	if err := errors.Join(os.WriteFile(c.path(clientCertFile), c.Config.CertData, 0o600),
		os.WriteFile(c.path(clientKeyFile), c.Config.KeyData, 0o600)); err != nil {
		return err
	}
	fast := rest.CopyConfig(c.Config)
	fast.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(fast)
	if err != nil {
		return err
	}
	c.Client = client
	c.Kubeconfig, err = c.writeKubeconfig("admin", c.Config)
	if err != nil {
		return err
	}
	version, err := client.ServerVersion()
	if err != nil {
		return err
	}
	c.version = version.GitVersion
	if err := c.waitForAPIServer(ctx); err != nil {
		return err
	}

	// With no kubelets to renew their leases, the node lifecycle controller would mark every node unreachable.
	controllers := strings.Join(append([]string{"*", "node-lifecycle-controller"}, c.opts.DisableControllers...), ",-")
	return errors.Join(
		c.runComponent("kube-controller-manager", "--controllers="+controllers),
		c.runComponent("kube-scheduler"))
}

func (c *Cluster) configureControlPlane(ctx context.Context) error {
	etcdPath, err1 := c.wrap("etcd")
	serverPath, err2 := c.wrap("kube-apiserver")
	etcdAddress, err3 := freeAddress()
	serverAddress, err4 := freeAddress()
	if err := errors.Join(err1, err2, err3, err4, os.Mkdir(c.path("pki"), 0o700)); err != nil {
		return err
	}
	_, port, err := net.SplitHostPort(serverAddress)
	if err != nil {
		return err
	}
	c.plane.Etcd = &envtest.Etcd{
		Path: etcdPath, DataDir: c.path("etcd-data"), URL: &url.URL{Scheme: "http", Host: etcdAddress},
		StartTimeout: patience,
	}
	// envtest's pick of a peer port can be taken before etcd binds it, and one member has no peers.
	c.plane.Etcd.Configure().Set("listen-peer-urls", "http://"+loopback+":0")
	c.plane.APIServer = &envtest.APIServer{
		Path: serverPath, CertDir: c.path("pki"), StartTimeout: patience,
		SecureServing: envtest.SecureServing{ListenAddr: envtest.ListenAddr{Address: loopback, Port: port}},
	}
	args := c.plane.APIServer.Configure().
		Set("advertise-address", loopback).
		Set("endpoint-reconciler-type", "none").
		// A webhook that names a Service then fails for want of endpoints, where it would dial the cluster IP.
		Set("enable-aggregator-routing", "true").
		Set("authorization-mode", "Node,RBAC").
		Set("disable-admission-plugins", "TaintNodesByCondition")
	for _, plugin := range c.opts.AdmissionPlugins {
		args.Append("enable-admission-plugins", plugin)
	}
	if c.opts.Guest != "" {
		return c.connectGuest(ctx, c.plane.APIServer)
	}
	if c.opts.Uninstalled {
		egress, err := c.serveServices()
		if err != nil {
			return err
		}
		args.Set("egress-selector-config-file", egress).Set("enable-aggregator-routing", "false")
	}
	if c.opts.ClientCA {
		args.Set("admission-control-config-file", c.path("admission.yaml"))
		if err := c.writeAdmissionConfig(); err != nil {
			return err
		}
	}
	if !c.opts.Audit {
		return nil
	}
	args.Set("audit-policy-file", c.path("audit-policy.yaml")).Set("audit-log-path", c.path(auditFile)).
		Set("audit-log-maxsize", "100000")
	return os.WriteFile(c.path("audit-policy.yaml"), []byte(auditPolicy), 0o600)
}

func (c *Cluster) runComponent(name string, args ...string) error {
	path, err := asset(name)
	if err != nil {
		return err
	}
	_, err = c.run(name, path, nil, append(args, "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		fmt.Sprintf("--kube-api-qps=%d", QPS), fmt.Sprintf("--kube-api-burst=%d", 2*QPS))...)
	return err
}

func (c *Cluster) waitForAPIServer(ctx context.Context) error {
	return until(ctx, "the API server", func(ctx context.Context) error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// RestartAPIServer kills the API server, and starts it again on the same address and data.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	if err := c.killWrapped("kube-apiserver", c.plane.APIServer.Stop); err != nil {
		return err
	}
	if err := c.plane.APIServer.Start(); err != nil {
		return err
	}
	return c.waitForAPIServer(ctx)
}

// ServiceAccount returns a client configuration with the token of an existing ServiceAccount.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](30 * 24 * 3600)},
	}
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = token.Status.Token
	return config, nil
}

// KubeconfigFor writes a kubeconfig for an existing ServiceAccount, and returns its path.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, name string) (string, error) {
	config, err := c.ServiceAccount(ctx, namespace, name)
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(namespace+"."+name, config)
}

func (c *Cluster) writeKubeconfig(name string, config *rest.Config) (string, error) {
	const entry = "sandbox"
	path := c.path(name + ".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			entry: {Server: strings.TrimSuffix(config.Host, "/"), CertificateAuthorityData: config.CAData},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			entry: {Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData},
		},
		Contexts:       map[string]*clientcmdapi.Context{entry: {Cluster: entry, AuthInfo: entry}},
		CurrentContext: entry,
	}, path)
}

// dropLease spares the successor of a killed process the wait for its lease to expire.
func (c *Cluster) dropLease(ctx context.Context, namespace, name string) error {
	err := c.Client.CoordinationV1().Leases(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	if !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (c *Cluster) leaseHeld(ctx context.Context, namespace, name string) error {
	lease, err := c.Client.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil && ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return fmt.Errorf("nobody holds the lease %s", name)
	}
	return err
}
