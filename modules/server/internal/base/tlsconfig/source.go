package tlsconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
)

// A Source makes TLS configurations from the current contents of its files. It
// is safe for concurrent use.
type Source struct {
	settings Settings
	peers    bool
	resolver resolver

	serverCert, clientCert func() *tls.Certificate
	authorities            func() *x509.CertPool // nil means the system's
	revoked                func() revocations
}

// ForClients loads the settings of the client port. hosts are the names that a
// self-signed certificate carries. It returns nil if TLS is not enabled.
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
	s := &Source{
		settings:    settings,
		peers:       peers,
		resolver:    systemResolver,
		authorities: func() *x509.CertPool { return nil },
		revoked:     func() revocations { return nil },
	}
	var err error
	if settings.selfSigned() {
		s.serverCert, err = selfSign(hosts, settings.AutoValidity)
	} else {
		s.serverCert, err = watch(logger, parseKeyPair, settings.CertFile, settings.KeyFile)
	}
	failures := err
	s.clientCert = s.serverCert
	if settings.ClientCertFile != "" {
		s.clientCert, err = watch(logger, parseKeyPair, settings.ClientCertFile, settings.ClientKeyFile)
		failures = errors.Join(failures, err)
	}
	if settings.TrustedCAFile != "" {
		s.authorities, err = watch(logger, parseAuthorities, settings.TrustedCAFile)
		failures = errors.Join(failures, err)
	}
	if settings.CRLFile != "" {
		s.revoked, err = watch(logger, parseRevocations, settings.CRLFile)
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		return nil, failures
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
			config := s.base()
			config.NextProtos = protocols
			config.Certificates = []tls.Certificate{*s.serverCert()}
			config.ClientAuth = s.clientAuth()
			config.ClientCAs = s.authorities()
			// A resumed session would outlive the authority that admitted it.
			config.SessionTicketsDisabled = true
			config.VerifyConnection = func(state tls.ConnectionState) error {
				return s.verifyCaller(hello.Context(), state, hello.Conn.RemoteAddr())
			}
			return config, nil
		},
	}
}

// Client returns the configuration for one connection to host, a name or an IP
// address without a port. Call it for each dial: it holds today's authorities.
func (s *Source) Client(host string) *tls.Config {
	config := s.base()
	config.ServerName = host
	config.RootCAs = s.authorities()
	config.InsecureSkipVerify = s.anonymous()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return s.clientCert(), nil
	}
	config.VerifyConnection = func(state tls.ConnectionState) error { return s.revoked().check(state) }
	return config
}

func (s *Source) base() *tls.Config {
	return &tls.Config{
		MinVersion:   cmp.Or(s.settings.MinVersion, tls.VersionTLS12),
		MaxVersion:   s.settings.MaxVersion,
		CipherSuites: s.settings.CipherSuites,
	}
}

// anonymous reports whether the other end's certificate cannot be verified.
func (s *Source) anonymous() bool {
	return s.settings.selfSigned() && s.settings.TrustedCAFile == ""
}

func (s *Source) clientAuth() tls.ClientAuthType {
	switch {
	case s.settings.ClientCertAuth || s.settings.TrustedCAFile != "":
		return tls.RequireAndVerifyClientCert
	case !s.peers:
		return tls.NoClientCert
	}
	// verifyCaller checks it, unless it is anonymous.
	return tls.RequireAnyClientCert
}
