package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"
)

const loopback = "127.0.0.1"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	var last error
	passes := func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, passes)
	if err != nil {
		t.Fatalf("waiting until %s: %v", what, last)
	}
}

// issued returns an identity for hosts, valid between two offsets from now.
func issued(t *testing.T, from, until time.Duration, hosts ...string) pemSet {
	t.Helper()
	p, err := issue(append(hosts, loopback), time.Now().Add(from), time.Now().Add(until))
	must(t, err)
	return p
}

// start runs s until stop is called or the test ends.
func start(t *testing.T, s *Source) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := s.Run(ctx); err != nil {
			t.Errorf("Run: %v", err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

// listen serves h on loopback, with a handshake for every request.
func listen(t *testing.T, config *tls.Config, h http.Handler) (url string) {
	t.Helper()
	l, err := net.Listen("tcp", loopback+":0")
	must(t, err)
	server := &http.Server{Handler: h, TLSConfig: config, ErrorLog: log.New(io.Discard, "", 0)}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.ServeTLS(l, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	return "https://" + l.Addr().String()
}

func get(url string, ca []byte, client ...tls.Certificate) error {
	roots, err := certutil.NewPoolFromBytes(ca)
	if err != nil {
		return err
	}
	c := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: client}}}
	resp, err := c.Get(url)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func writeFile(t *testing.T, path string, data []byte) string {
	t.Helper()
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func writePair(t *testing.T, dir string, p pemSet) Options {
	t.Helper()
	return Options{
		CertFile: writeFile(t, filepath.Join(dir, "tls.crt"), p.cert),
		KeyFile:  writeFile(t, filepath.Join(dir, "tls.key"), p.key),
	}
}

// caller returns a client certificate that is its own CA, and that CA as PEM.
func caller(t *testing.T, usage x509.ExtKeyUsage) (tls.Certificate, []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{usage}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, encodeCert(der)
}

func TestFilesFollowAVolumeUpdate(t *testing.T) {
	t.Parallel()
	first, second := issued(t, 0, time.Hour), issued(t, 0, 48*time.Hour)
	firstDir, secondDir := t.TempDir(), t.TempDir()
	writePair(t, firstDir, first)
	writePair(t, secondDir, second)
	link := filepath.Join(t.TempDir(), "..data")
	must(t, os.Symlink(firstDir, link))

	s, err := New(Options{CertFile: filepath.Join(link, "tls.crt"), KeyFile: filepath.Join(link, "tls.key")})
	must(t, err)
	must(t, s.Ready())
	start(t, s)
	url := listen(t, s.TLSConfig(), http.NotFoundHandler())
	must(t, get(url, first.ca))

	must(t, os.Symlink(secondDir, link+"_tmp"))
	must(t, os.Rename(link+"_tmp", link))
	eventually(t, "the new certificate is served", func() error { return get(url, second.ca) })
	if left := time.Until(s.NotAfter()); left < 47*time.Hour {
		t.Errorf("NotAfter is %v away, want the new certificate's", left)
	}
}

func TestBadFilesKeepTheLastGoodPair(t *testing.T) {
	t.Parallel()
	good, next := issued(t, 0, time.Hour), issued(t, 0, time.Hour)
	dir := t.TempDir()
	o := writePair(t, dir, good)
	s, err := New(o)
	must(t, err)
	url := listen(t, s.TLSConfig(), http.NotFoundHandler())

	for name, spoil := range map[string]func(){
		"half replaced": func() { writePair(t, dir, pemSet{cert: next.cert, key: good.key}) },
		"truncated":     func() { writePair(t, dir, pemSet{cert: next.cert[:100], key: next.key}) },
		"removed":       func() { must(t, os.Remove(o.KeyFile)) },
	} {
		spoil()
		if s.loadFiles() == nil {
			t.Errorf("%s: loaded", name)
		}
		if err := get(url, good.ca); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	writePair(t, dir, next)
	start(t, s)
	eventually(t, "the repaired pair is served", func() error { return get(url, next.ca) })
}

func TestClientCA(t *testing.T) {
	t.Parallel()
	server := issued(t, 0, time.Hour)
	first, firstCA := caller(t, x509.ExtKeyUsageClientAuth)
	second, secondCA := caller(t, x509.ExtKeyUsageClientAuth)
	notAClient, notAClientCA := caller(t, x509.ExtKeyUsageServerAuth)
	o := writePair(t, t.TempDir(), server)
	o.ClientCAFile = writeFile(t, filepath.Join(t.TempDir(), "ca.crt"), append(firstCA, notAClientCA...))
	s, err := New(o)
	must(t, err)
	start(t, s)
	url := listen(t, s.TLSConfig(), http.NotFoundHandler())

	must(t, get(url, server.ca, first))
	for name, certs := range map[string][]tls.Certificate{
		"none": nil, "another CA's": {second}, "a server's": {notAClient},
	} {
		if get(url, server.ca, certs...) == nil {
			t.Errorf("client certificate: %s: admitted", name)
		}
	}
	writeFile(t, o.ClientCAFile, secondCA)
	eventually(t, "the new CA's caller is admitted", func() error { return get(url, server.ca, second) })
	if get(url, server.ca, first) == nil {
		t.Error("the removed CA's caller is still admitted")
	}
}

func TestReplicasAcceptOnlyTheirOwnCertificate(t *testing.T) {
	t.Parallel()
	_, clientCA := caller(t, x509.ExtKeyUsageClientAuth)
	source := func(pair pemSet) *Source {
		o := writePair(t, t.TempDir(), pair)
		o.ClientCAFile = writeFile(t, filepath.Join(t.TempDir(), "ca.crt"), clientCA)
		s, err := New(o)
		must(t, err)
		return s
	}
	shared := issued(t, 0, time.Hour)
	leader, follower, stranger := source(shared), source(shared), source(issued(t, 0, time.Hour))
	call := func(from, to *tls.Config) error {
		transport := &http.Transport{TLSClientConfig: from}
		defer transport.CloseIdleConnections()
		response, err := (&http.Client{Transport: transport}).Get(listen(t, to, http.NotFoundHandler()))
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	must(t, call(follower.PeerTLSConfig(), leader.TLSConfig()))

	trusting, open := stranger.PeerTLSConfig(), stranger.TLSConfig()
	trusting.VerifyConnection, open.VerifyConnection = nil, nil
	if call(trusting, leader.TLSConfig()) == nil {
		t.Error("the leader admitted a stranger")
	}
	must(t, mentions(call(follower.PeerTLSConfig(), open), "not the one that this replica serves"))
}

func TestExpiredCertificateIsNotReady(t *testing.T) {
	t.Parallel()
	s, err := New(writePair(t, t.TempDir(), issued(t, -2*time.Hour, -time.Hour)))
	must(t, err)
	must(t, mentions(s.Ready(), "expired"))
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	pair := writePair(t, t.TempDir(), issued(t, 0, time.Hour))
	junk := writeFile(t, filepath.Join(t.TempDir(), "junk.pem"), []byte("junk"))
	for _, tc := range []struct {
		options Options
		want    string
	}{
		{Options{CertFile: pair.CertFile}, "together"},
		{Options{CertFile: pair.CertFile, KeyFile: junk + ".absent"}, "junk.pem.absent"},
		{Options{CertFile: junk, KeyFile: pair.KeyFile}, "junk.pem"},
		{Options{CertFile: pair.CertFile, KeyFile: pair.KeyFile, ClientCAFile: junk}, "junk.pem"},
		{Options{Name: "spillway"}, "namespace"},
		{Options{Client: &kubernetes.Clientset{}, Namespace: "a", Name: "b", ExtraSANs: []string{"host:443"}}, `"host:443"`},
	} {
		_, err := New(tc.options)
		if err := mentions(err, tc.want); err != nil {
			t.Error(err)
		}
	}
}

func mentions(err error, want string) error {
	if got := fmt.Sprint(err); !strings.Contains(got, want) {
		return fmt.Errorf("got the error %q, want one with %q", got, want)
	}
	return nil
}
