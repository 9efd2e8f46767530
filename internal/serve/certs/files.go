package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// Files are polled, which sees a rewrite, a rename and a swapped link alike, on any file system. The API server's
// dynamiccertificates watches the two files' inodes instead. It misses a swap of a link that leaves the old files in
// place, and so would serve a certificate until it expired. Its errors do not name the file either.
const filePoll = time.Second

// watchedFiles are files that make sense only together.
type watchedFiles struct {
	paths []string
	use   func(contents [][]byte) error // changes nothing if it fails
	inUse [][]byte
}

func (f *watchedFiles) load() (changed bool, err error) {
	contents := make([][]byte, len(f.paths))
	for i, path := range f.paths {
		if contents[i], err = os.ReadFile(path); err != nil {
			return false, fmt.Errorf("reading a TLS file: %w", err)
		}
	}
	if slices.EqualFunc(contents, f.inUse, bytes.Equal) {
		return false, nil
	}
	if err := f.use(contents); err != nil {
		return false, fmt.Errorf("loading %s: %w", strings.Join(f.paths, " and "), err)
	}
	f.inUse = contents
	return true, nil
}

func (f *watchedFiles) watch(ctx context.Context) {
	log := klog.FromContext(ctx).WithValues("files", f.paths)
	var reported string
	wait.UntilWithContext(ctx, func(context.Context) {
		changed, err := f.load()
		if err != nil {
			if err.Error() != reported {
				log.Error(err, "Keeping the last good TLS files")
			}
			reported = err.Error()
			return
		}
		reported = ""
		if changed {
			log.Info("Reloaded TLS files")
		}
	}, filePoll)
}

func (s *Source) useKeyPair(contents [][]byte) error {
	cert, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return err
	}
	s.serving.Store(&cert)
	return nil
}

func (s *Source) useClientCAs(contents [][]byte) error {
	pool, err := certutil.NewPoolFromBytes(contents[0])
	if err != nil {
		return err
	}
	s.clientCAs.Store(pool)
	return nil
}
