package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// Files are polled, which sees a rewrite, a rename and a swapped link alike. The API server's dynamiccertificates
// misses a swapped link whose old files remain, and controller-runtime's certwatcher cannot follow a CA file.
const filePoll = time.Second

// pollFiles logs a failure once, however long it lasts.
func (s *Source) pollFiles(ctx context.Context) {
	var logged string
	wait.UntilWithContext(ctx, func(context.Context) {
		err := s.loadFiles()
		if err != nil && err.Error() != logged {
			klog.FromContext(ctx).Error(err, "Keeping the last good TLS files")
		}
		logged = fmt.Sprint(err)
	}, filePoll)
}

// loadFiles leaves in use whatever it fails to load.
func (s *Source) loadFiles() error { return errors.Join(s.loadKeyPair(), s.loadClientCAs()) }

func (s *Source) loadKeyPair() error {
	if s.options.CertFile == "" {
		return nil
	}
	cert, err := tls.LoadX509KeyPair(s.options.CertFile, s.options.KeyFile)
	if err != nil {
		return fmt.Errorf("loading %s and %s: %w", s.options.CertFile, s.options.KeyFile, err)
	}
	old := s.serving.Swap(&cert)
	if old != nil && !old.Leaf.Equal(cert.Leaf) {
		klog.InfoS("Reloaded the serving certificate", "file", s.options.CertFile)
	}
	return nil
}

func (s *Source) loadClientCAs() error {
	if s.options.ClientCAFile == "" {
		return nil
	}
	pool, err := certutil.NewPool(s.options.ClientCAFile) // its errors name the file
	if err != nil {
		return err
	}
	old := s.clientCAs.Swap(pool)
	if old != nil && !old.Equal(pool) {
		klog.InfoS("Reloaded the client CAs", "file", s.options.ClientCAFile)
	}
	return nil
}
