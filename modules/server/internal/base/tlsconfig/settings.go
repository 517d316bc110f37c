// Package tlsconfig turns etcd's TLS settings into crypto/tls configurations for
// the client port and for both ends of a peer connection.
//
// Certificates, keys, authorities and revocation lists are read again at every
// handshake and once a second, so replacing a file needs no restart. A file that
// cannot be used, such as one that is half written, leaves the last good contents
// in force. If it holds authorities or revocations it may have been meant to shut
// someone out, so after a minute no new connection is made until it is mended.
//
// An open connection ends once its certificate is revoked or its authority is no
// longer trusted. It outlasts the expiry of a certificate, which takes nobody's
// access away on purpose, and often strikes all the members at once.
//
// A peer listener always demands a certificate.
package tlsconfig

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/core/host"
)

// Settings holds the TLS settings of one side: clients or peers.
type Settings struct {
	// CertFile and KeyFile are what the listener presents.
	CertFile, KeyFile string
	// ClientCertFile and ClientKeyFile are presented when dialling, if set.
	ClientCertFile, ClientKeyFile string
	// TrustedCAFile verifies the other end. As in etcd, setting it makes the
	// listener demand a certificate, whatever ClientCertAuth says.
	TrustedCAFile string
	// CRLFile lists revoked certificates, in PEM or DER.
	CRLFile string
	// ClientCertAuth demands a certificate, and on the client port lets its
	// common name stand for a user.
	ClientCertAuth bool
	// AllowedCNs and AllowedHostnames, if set, restrict who may connect.
	AllowedCNs, AllowedHostnames []string
	// SkipSANCheck stops a peer listener from matching the address of a caller
	// against its certificate.
	SkipSANCheck bool
	// Domain is the one whose SRV records list the peers. DNS can be forged, so
	// without TrustedCAFile their certificates must name it, and not their hosts.
	Domain string
	// AutoTLS generates a self-signed certificate when CertFile is empty. It is
	// valid for AutoValidity, and is kept in AutoDir.
	AutoTLS      bool
	AutoValidity time.Duration
	AutoDir      string

	CipherSuites           []uint16
	MinVersion, MaxVersion uint16

	// Host has the clock by which certificates are judged, and the files of AutoDir.
	Host host.Host
}

// Enabled reports whether there is a certificate to serve.
func (s Settings) Enabled() bool { return s.CertFile != "" || s.AutoTLS }

// SelfSigned reports whether the certificate is a generated one.
func (s Settings) SelfSigned() bool { return s.CertFile == "" && s.AutoTLS }

// NamesCallers reports whether only certificates with certain names are admitted.
func (s Settings) NamesCallers() bool { return len(s.AllowedCNs)+len(s.AllowedHostnames) > 0 }

// ParseVersion reads "TLS1.2" or "TLS1.3".
func ParseVersion(name string) (uint16, error) {
	switch strings.ToUpper(name) {
	case "TLS1.2":
		return tls.VersionTLS12, nil
	case "TLS1.3":
		return tls.VersionTLS13, nil
	}
	return 0, fmt.Errorf("%q is not a TLS version that Rung speaks; use TLS1.2 or TLS1.3", name)
}

// ParseCipherSuite reads the IANA name of a cipher suite.
func ParseCipherSuite(name string) (uint16, error) {
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		// Go, and so etcd, once spelt the ChaCha20 suites without their hash.
		if suite.Name == name || (strings.HasSuffix(name, "_POLY1305") && suite.Name == name+"_SHA256") {
			return suite.ID, nil
		}
	}
	return 0, fmt.Errorf("%q is not a known cipher suite; use IANA names, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", name)
}

// IsForTLS12 reports whether a cipher suite is one that a setting can choose. Those of TLS 1.3 are fixed.
func IsForTLS12(id uint16) bool {
	return slices.ContainsFunc(slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()), func(suite *tls.CipherSuite) bool {
		return suite.ID == id && slices.Contains(suite.SupportedVersions, tls.VersionTLS12)
	})
}
