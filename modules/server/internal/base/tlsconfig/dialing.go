package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
)

// ForDialing loads the files with which to be another cluster's client. Without
// caFile the system's authorities are trusted, and without certFile no
// certificate is presented. Only [Source.Client] may be called on the result.
func ForDialing(caFile, certFile, keyFile string, logger *slog.Logger) (*Source, error) {
	s := &Source{
		clientCert:  func() *tls.Certificate { return new(tls.Certificate) },
		authorities: func() *x509.CertPool { return nil },
		revoked:     func() revocations { return nil },
	}
	var badPair, badCA error
	if certFile != "" {
		s.clientCert, badPair = watch(logger, parseKeyPair, certFile, keyFile)
	}
	if caFile != "" {
		s.authorities, badCA = watch(logger, parseAuthorities, caFile)
	}
	return s, errors.Join(badPair, badCA)
}
