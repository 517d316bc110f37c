package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// KeyPair is a certificate and its key, on disk and in memory.
type KeyPair struct {
	CertFile, KeyFile string
	certificate       tls.Certificate
}

// Authority is a throwaway certificate authority.
type Authority struct {
	KeyPair
	dir string
}

// NewAuthority creates an authority whose files are kept in dir.
func NewAuthority(dir string) (*Authority, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	a := &Authority{dir: dir}
	var err error
	a.KeyPair, err = a.sign("ca", &x509.Certificate{
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	return a, err
}

// Issue writes a certificate with the given common name, good for a server on
// loopback and for a client. Issuing a name again overwrites its files.
func (a *Authority) Issue(name string) (KeyPair, error) {
	return a.sign(name, forLoopback(x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth))
}

// IssueForServer is Issue for a certificate that is not meant for clients.
func (a *Authority) IssueForServer(name string) (KeyPair, error) {
	return a.sign(name, forLoopback(x509.ExtKeyUsageServerAuth))
}

// IssueExpiring is Issue for a certificate that is valid only until a time.
func (a *Authority) IssueExpiring(name string, until time.Time) (KeyPair, error) {
	template := forLoopback(x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	template.NotAfter = until
	return a.sign(name, template)
}

// IssueForHost is Issue for a certificate that names another host than loopback.
func (a *Authority) IssueForHost(host string) (KeyPair, error) {
	template := forLoopback(x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	template.DNSNames, template.IPAddresses = []string{host}, nil
	return a.sign(host, template)
}

func forLoopback(usages ...x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: usages,
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
}

// ClientTLS returns a configuration that trusts the authority and presents
// the given certificates, if any.
func (a *Authority) ClientTLS(pairs ...KeyPair) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AddCert(a.certificate.Leaf)
	for _, pair := range pairs {
		config.Certificates = append(config.Certificates, pair.certificate)
	}
	return config
}

func (a *Authority) sign(name string, template *x509.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore = time.Now().Add(-time.Hour)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(7 * 24 * time.Hour)
	}
	parent, signer := a.certificate.Leaf, a.certificate.PrivateKey
	if template.IsCA {
		parent, signer = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return KeyPair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return KeyPair{}, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})

	pair := KeyPair{CertFile: filepath.Join(a.dir, name+".crt"), KeyFile: filepath.Join(a.dir, name+".key")}
	pair.certificate, err = tls.X509KeyPair(certPEM, keyPEM)
	return pair, errors.Join(err, os.WriteFile(pair.CertFile, certPEM, 0o600), os.WriteFile(pair.KeyFile, keyPEM, 0o600))
}
