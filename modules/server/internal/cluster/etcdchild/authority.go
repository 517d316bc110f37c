package etcdchild

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

// The files that the child reads, and the name in its certificate.
const (
	authorityFile = "ca.pem"
	certFile      = "cert.pem"
	keyFile       = "key.pem"
	serverName    = "etcd"
)

// An authority signs the child's certificate, and those with which the member calls it.
// Its key is never written, so it ends with the process.
type authority struct {
	cert  *x509.Certificate
	roots *x509.CertPool
	// key is also that of every caller's certificate.
	key *ecdsa.PrivateKey
	// limits holds the operator's cipher suites and versions, which etcd applies to every listener.
	limits tlsconfig.Settings
}

func newAuthority(limits tlsconfig.Settings) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	self := template("Rung's authority for its etcd")
	self.IsCA, self.BasicConstraintsValid, self.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
	if err != nil {
		return nil, err
	}
	a := &authority{key: key, roots: x509.NewCertPool(), limits: limits}
	if a.cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	a.roots.AddCert(a.cert)
	return a, nil
}

// template is valid whatever the clock says.
func template(name string, usage ...x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, ExtKeyUsage: usage,
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC),
	}
}

// writeFiles gives the child a certificate, its key, and the authority's certificate.
func (a *authority) writeFiles(dir string) error {
	key, err := a.newServerKey()
	if err != nil {
		return err
	}
	server := template(serverName, x509.ExtKeyUsageServerAuth)
	server.DNSNames = []string{serverName}
	certDER, badCert := x509.CreateCertificate(rand.Reader, server, a.cert, key.Public(), a.key)
	keyDER, badKey := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(badCert, badKey); err != nil {
		return err
	}
	write := func(name, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	return errors.Join(write(authorityFile, "CERTIFICATE", a.cert.Raw), write(certFile, "CERTIFICATE", certDER), write(keyFile, "PRIVATE KEY", keyDER))
}

// newServerKey makes the slower RSA key only if no other suits the operator's cipher suites.
func (a *authority) newServerKey() (crypto.Signer, error) {
	forECDSA := func(suite uint16) bool { return strings.Contains(tls.CipherSuiteName(suite), "_ECDSA_") }
	if suites := a.limits.CipherSuites; a.limits.MaxVersion == tls.VersionTLS12 && len(suites) > 0 && !slices.ContainsFunc(suites, forECDSA) {
		return rsa.GenerateKey(rand.Reader, 2048)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// caller returns the TLS settings of a gRPC client whose certificate has the common name.
func (a *authority) caller(name string) (*tls.Config, error) {
	der, err := x509.CreateCertificate(rand.Reader, template(name, x509.ExtKeyUsageClientAuth), a.cert, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: a.key}},
		RootCAs:      a.roots, ServerName: serverName, NextProtos: []string{"h2"},
		MinVersion: tls.VersionTLS12, CipherSuites: a.limits.CipherSuites,
	}, nil
}
