package tlsconfig

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"
)

// Year is the unit of --self-signed-cert-validity.
const Year = 365 * 24 * time.Hour

// selfSign makes a certificate for hosts. It lives in memory only: nobody
// verifies it, so nothing depends on its staying the same.
func selfSign(hosts []string, validity time.Duration) (func() *tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate a key for automatic TLS: %w", err)
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"rung"}},
		NotBefore:   now.Add(-time.Hour),
		NotAfter:    now.Add(cmp.Or(validity, Year)),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, fmt.Errorf("generate a certificate for automatic TLS: %w", err)
	}
	cert := &tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: key}
	return func() *tls.Certificate { return cert }, nil
}
