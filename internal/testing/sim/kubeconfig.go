package sim

import (
	"net/http/httptest"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// WithKubeconfig calls use with the path of a kubeconfig, by which a command can read the cluster over loopback. The
// clock stands still while the socket is open, so use must not sleep.
func (c *Cluster) WithKubeconfig(use func(path string)) {
	server := httptest.NewUnstartedServer(c.api.Reads())
	server.Config.SetKeepAlivesEnabled(false) // a client's pool would keep the connection beyond the bubble
	server.Start()
	defer server.Close()

	const entry = "sim"
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	c.must(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{entry: {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{entry: {Cluster: entry}},
		CurrentContext: entry,
	}, path))
	use(path)
}
