package tlsconfig

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// mendingTime is how long new connections are judged by the last good contents of
// a CA file or revocation list that has become unusable.
const mendingTime = time.Minute

// A Source makes TLS configurations from the current contents of its files. It
// is safe for concurrent use.
type Source struct {
	settings Settings
	peers    bool
	resolver resolver
	logger   *slog.Logger

	serverCert, clientCert func() *tls.Certificate
	// Each of these is nil unless the settings ask for it.
	generated   *generated
	authorities *watched[authorities]
	revoked     *watched[revocations]

	open connections
}

// ForClients loads the settings of the client port. hosts are the names that a
// self-signed certificate carries. It returns nil if TLS is not enabled, and
// writes nothing.
func ForClients(settings Settings, hosts []string, logger *slog.Logger) (*Source, error) {
	return load(settings, false, hosts, logger)
}

// ForPeers is [ForClients] for the peer network.
func ForPeers(settings Settings, hosts []string, logger *slog.Logger) (*Source, error) {
	return load(settings, true, hosts, logger)
}

func load(settings Settings, peers bool, hosts []string, logger *slog.Logger) (*Source, error) {
	if !settings.Enabled() {
		return nil, nil
	}
	s := &Source{settings: settings, peers: peers, resolver: systemResolver, logger: logger}
	var badPair, badClientPair, badCA, badList error
	if settings.SelfSigned() {
		s.generated, badPair = loadGenerated(settings.Host, settings.AutoDir, hosts, settings.AutoValidity)
		s.serverCert = func() *tls.Certificate { return s.generated.pair.Load() }
	} else {
		s.serverCert, badPair = watchKeyPair(logger, settings.CertFile, settings.KeyFile)
	}
	s.clientCert = s.serverCert
	if settings.ClientCertFile != "" {
		s.clientCert, badClientPair = watchKeyPair(logger, settings.ClientCertFile, settings.ClientKeyFile)
	}
	if settings.TrustedCAFile != "" {
		s.authorities, badCA = watch(logger, parseAuthorities, settings.TrustedCAFile)
	}
	if settings.CRLFile != "" {
		s.revoked, badList = watch(logger, parseRevocations, settings.CRLFile)
	}
	if err := errors.Join(badPair, badClientPair, badCA, badList); err != nil {
		return nil, err
	}
	if domain := s.Domain(); domain != "" && s.serverCert().Leaf.VerifyHostname(domain) != nil {
		return nil, fmt.Errorf("with --discovery-srv and no --peer-trusted-ca-file, each peer's certificate must name the domain %s, and %s names only %q; "+
			"add the domain to it, set --peer-trusted-ca-file, or remove --discovery-srv from a member that has its data", domain, settings.CertFile, s.serverCert().Leaf.DNSNames)
	}
	return s, nil
}

// Server returns the configuration of a listener. protocols are its ALPN names,
// the preferred one first. Changing the result's fields has no effect.
func (s *Source) Server(protocols ...string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: protocols,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			trusted, err := s.trust()
			if err != nil {
				return nil, err
			}
			config := s.base()
			config.NextProtos = protocols
			config.Certificates = []tls.Certificate{*s.serverCert()}
			config.ClientAuth = s.clientAuth()
			config.ClientCAs = trusted.authorities.roots()
			// A resumed session would outlive the authority that admitted it.
			config.SessionTicketsDisabled = true
			config.VerifyConnection = func(state tls.ConnectionState) error {
				return s.verifyCaller(hello.Context(), trusted, state, hello.Conn.RemoteAddr())
			}
			return config, nil
		},
	}
}

// Client returns the configuration for one connection to host, a name or an IP
// address without a port. Call it for each dial: it holds today's authorities.
func (s *Source) Client(host string) *tls.Config {
	trusted, unusable := s.trust()
	if !s.peers {
		// A client of another cluster keeps one configuration for all its connections, so a
		// file that is unusable now must not fail it for good.
		unusable = nil
	}
	config := s.base()
	config.ServerName = cmp.Or(s.Domain(), host)
	config.RootCAs = trusted.authorities.roots()
	config.InsecureSkipVerify = s.anonymous()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return s.clientCert(), nil
	}
	config.VerifyConnection = func(state tls.ConnectionState) error { return cmp.Or(unusable, trusted.revoked.check(state)) }
	return config
}

// AdmitsPublic reports whether the listener's handshake lets in whoever has a
// certificate that the system trusts. Its owner must then look at the names.
func (s *Source) AdmitsPublic() bool {
	return s != nil && s.trustsSystem() && !s.settings.NamesCallers()
}

// Domain returns the name that all peers' certificates must have, if there is one.
func (s *Source) Domain() string {
	if !s.trustsSystem() {
		return ""
	}
	return s.settings.Domain
}

// trust returns the last good contents of the files, and an error if they are too
// old to admit anyone by.
func (s *Source) trust() (trust, error) {
	bundle, bundleUnusable := s.authorities.current()
	revoked, listUnusable := s.revoked.current()
	trusted, flag := trust{bundle, revoked}, s.flag("trusted-ca-file")
	if listUnusable > bundleUnusable {
		flag = s.listFlag()
	}
	if max(bundleUnusable, listUnusable) > mendingTime {
		return trusted, fmt.Errorf("%s has been unusable for over %s, so new connections are refused; mend the file", flag, mendingTime)
	}
	return trusted, nil
}

// flag returns this side's spelling of a flag.
func (s *Source) flag(name string) string {
	if s.peers {
		return "--peer-" + name
	}
	return "--" + name
}

func (s *Source) listFlag() string {
	if s.peers {
		return "--peer-crl-file"
	}
	return "--client-crl-file"
}

func (s *Source) base() *tls.Config {
	return &tls.Config{
		MinVersion:   cmp.Or(s.settings.MinVersion, tls.VersionTLS12),
		MaxVersion:   s.settings.MaxVersion,
		CipherSuites: s.settings.CipherSuites,
		Time:         s.settings.Host.Now,
	}
}

// anonymous reports whether the other end's certificate cannot be verified.
func (s *Source) anonymous() bool {
	return s.settings.SelfSigned() && s.settings.TrustedCAFile == ""
}

func (s *Source) trustsSystem() bool {
	return !s.settings.SelfSigned() && s.settings.TrustedCAFile == ""
}

func (s *Source) clientAuth() tls.ClientAuthType {
	switch {
	case s.settings.ClientCertAuth || s.settings.TrustedCAFile != "":
		return tls.RequireAndVerifyClientCert
	case !s.peers:
		return tls.NoClientCert
	}
	// verifyCaller verifies the peer's certificate, unless the settings leave nothing to
	// verify it by.
	return tls.RequireAnyClientCert
}
