// Package tlstest issues certificates for tests, as files.
package tlstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// An Identity is a certificate and its key.
type Identity struct {
	CertFile, KeyFile string
	Pair              tls.Certificate
}

// An Authority issues and revokes identities.
type Authority struct {
	Identity
	t testing.TB
}

// NewAuthority returns a self-signed authority.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t}
	a.Identity = a.sign(authorityTemplate())
	return a
}

// Subordinate returns an intermediate authority. A nil serial number is a random one.
func (a *Authority) Subordinate(serial *big.Int) *Authority {
	template := authorityTemplate()
	template.SerialNumber = serial
	return &Authority{Identity: a.sign(template), t: a.t}
}

func authorityTemplate() *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
}

// Issue returns an identity for servers and clients, valid for hosts.
func (a *Authority) Issue(commonName string, hosts ...string) Identity {
	return a.IssueFrom(&x509.Certificate{Subject: pkix.Name{CommonName: commonName}}, hosts...)
}

// IssueFrom is Issue for a certificate with a chosen serial number or dates.
func (a *Authority) IssueFrom(template *x509.Certificate, hosts ...string) Identity {
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template)
}

// Revoke returns a revocation list, in DER.
func (a *Authority) Revoke(identities ...Identity) []byte {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	for _, identity := range identities {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: identity.Pair.Leaf.SerialNumber, RevocationTime: time.Now()})
	}
	encoded, err := x509.CreateRevocationList(rand.Reader, list, a.Pair.Leaf, a.Pair.PrivateKey.(*ecdsa.PrivateKey))
	a.check(err)
	return encoded
}

// ClientConfig trusts the authority and presents the identity, if one is given.
func (a *Authority) ClientConfig(identity ...Identity) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", MinVersion: tls.VersionTLS12}
	config.RootCAs.AddCert(a.Pair.Leaf)
	if len(identity) > 0 {
		// Unlike Certificates, this is sent even to a server that wants another issuer.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity[0].Pair, nil }
	}
	return config
}

func (a *Authority) sign(template *x509.Certificate) Identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	a.check(err)
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	}
	parent, parentKey := a.Pair.Leaf, a.Pair.PrivateKey
	if parent == nil {
		parent, parentKey = template, key
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	a.check(err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	a.check(err)

	dir := a.t.TempDir()
	identity := Identity{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	a.check(os.WriteFile(identity.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	a.check(os.WriteFile(identity.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), 0o600))
	identity.Pair, err = tls.LoadX509KeyPair(identity.CertFile, identity.KeyFile)
	a.check(err)
	return identity
}

func (a *Authority) check(err error) {
	if err != nil {
		a.t.Helper()
		a.t.Fatal(err)
	}
}
