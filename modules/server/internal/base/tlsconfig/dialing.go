package tlsconfig

import (
	"crypto/tls"
	"errors"
	"log/slog"

	"github.com/rungkv/rung/modules/core/host"
)

// ForDialing loads the files with which to be another cluster's client. Without
// caFile the system's authorities are trusted, and without certFile no
// certificate is presented. Only [Source.Client] may be called on the result.
func ForDialing(on host.Host, caFile, certFile, keyFile string, logger *slog.Logger) (*Source, error) {
	s := &Source{settings: Settings{Host: on}, logger: logger, clientCert: func() *tls.Certificate { return new(tls.Certificate) }}
	var badPair, badCA error
	if certFile != "" {
		s.clientCert, badPair = watchKeyPair(logger, certFile, keyFile)
	}
	if caFile != "" {
		s.authorities, badCA = watch(logger, parseAuthorities, caFile)
	}
	return s, errors.Join(badPair, badCA)
}
