package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// backdate lets an API server whose clock is behind accept a new certificate.
const backdate = time.Hour

// pemSet is an identity as it is stored.
type pemSet struct{ ca, cert, key []byte }

// identity is a serving certificate with the CAs that vouch for it.
type identity struct {
	cert tls.Certificate
	cas  []*x509.Certificate
}

// issue makes a CA, signs one certificate with it and forgets the CA's key:
// there is no signing key to steal, and a renewal is always a change of CA.
// Client-go's GenerateSelfSignedCertKey makes only RSA keys, and the Secret's format has ECDSA P-256.
func issue(hosts []string, notBefore, notAfter time.Time) (pemSet, error) {
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pemSet{}, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pemSet{}, err
	}
	// Distinct names keep two CAs apart in one bundle.
	caConfig := certutil.Config{CommonName: "spillway-ca-" + rand.Text(), NotBefore: notBefore}
	ca, err := certutil.NewSelfSignedCACert(caConfig, caKey)
	if err != nil {
		return pemSet{}, err
	}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "spillway"},
		NotBefore: notBefore, NotAfter: notAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	if err != nil {
		return pemSet{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return pemSet{}, err
	}
	return pemSet{ca: encodeCert(ca.Raw), cert: encodeCert(leafDER), key: keyPEM}, nil
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}

// parse fails unless the key, the certificate and the CA belong together and
// have not expired.
func (p pemSet) parse(now time.Time) (*identity, error) {
	cert, err := tls.X509KeyPair(p.cert, p.key)
	if err != nil {
		return nil, err
	}
	cas, err := certutil.ParseCertsPEM(p.ca)
	if err != nil {
		return nil, fmt.Errorf("reading the CA: %w", err)
	}
	// A replica whose clock is behind must not replace what another just issued.
	if now.Before(cert.Leaf.NotBefore) {
		now = cert.Leaf.NotBefore
	}
	if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: poolOf(cas), CurrentTime: now}); err != nil {
		return nil, err
	}
	return &identity{cert: cert, cas: cas}, nil
}

// is reports whether both are the same certificate. Nil equals no certificate.
func (id *identity) is(other *identity) bool {
	return id != nil && other != nil && id.cert.Leaf.Equal(other.cert.Leaf)
}

// renewAt leaves a third of the certificate's life to notice a failed renewal.
func (id *identity) renewAt() time.Time {
	leaf := id.cert.Leaf
	return leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore) / 3)
}

func (id *identity) covers(hosts []string) bool {
	return !slices.ContainsFunc(hosts, func(h string) bool { return id.cert.Leaf.VerifyHostname(h) != nil })
}

func (id *identity) hosts() []string {
	hosts := slices.Clone(id.cert.Leaf.DNSNames)
	for _, ip := range id.cert.Leaf.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}
