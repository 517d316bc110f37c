package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

// validateTLS refuses a protection that would apply nowhere. One that applies to some
// URLs earns a warning, since a plain URL beside secure ones is a way to move to TLS,
// and to serve local tools.
func (l *loader) validateTLS() {
	client := l.ClientTLS
	if client.MaxVersion != 0 && client.MaxVersion < client.MinVersion {
		l.fail("--tls-max-version is below --tls-min-version")
	}
	switch {
	case len(client.CipherSuites) == 0:
	case client.MinVersion == tls.VersionTLS13:
		l.fail("--cipher-suites cannot restrict TLS 1.3; remove it, or allow TLS1.2")
	case !slices.ContainsFunc(client.CipherSuites, tlsconfig.IsForTLS12):
		l.fail("--cipher-suites names only suites of TLS 1.3, which cannot be restricted; to turn TLS 1.2 off, set --tls-min-version=TLS1.3 instead")
	}
	l.validateClientTLS()
	l.validatePeerTLS()
	l.validateRegistryTLS()
}

// validateRegistryTLS is needed because etcd's client drops its TLS settings for an http URL.
func (l *loader) validateRegistryTLS() {
	registry := l.Discovery.Client
	if s := registry.Secure; s.InsecureTransport && s.Cacert+s.Cert+s.Key+s.ServerName == "" {
		return
	}
	for _, endpoint := range registry.Endpoints {
		if strings.HasPrefix(endpoint, "http://") {
			l.fail("the --discovery-* settings ask for TLS, but --discovery-endpoints has an http URL, which would not use it; change it to https")
			return
		}
	}
}

func (l *loader) validateClientTLS() {
	s, clientURLs := l.ClientTLS, slices.Concat(l.ListenClientURLs, l.ListenClientHTTPURLs)
	secure := l.validateSide(s, "", slices.Concat(clientURLs, l.ListenMetricsURLs))
	plain, somePlain := clientURLs.find(isPlain)
	switch {
	case !s.Enabled() && !demandsCertificate(s):
	case !secure:
		l.fail("%s would protect nothing, because no URL for clients is https: %s admits anyone, unencrypted. "+
			"Change --listen-client-urls and --advertise-client-urls to https, or remove the settings of client TLS", strongest(s, ""), plain)
	case s.TrustedCAFile == "" && s.ClientCertAuth && !s.NamesCallers():
		l.fail("--client-cert-auth needs --trusted-ca-file; without it anyone with a certificate from a public authority is admitted, as the user that it names")
	case s.TrustedCAFile == "" && !s.ClientCertAuth && s.CRLFile != "":
		l.fail("--client-crl-file needs --trusted-ca-file; without it clients are not asked for certificates")
	case somePlain:
		l.warn("%s admits any client, without TLS or a certificate", plain)
	}
}

// validatePeerTLS lets a member with only plain URLs have a certificate, a CA file and
// a revocation list, with which to call the members that have already moved to TLS.
func (l *loader) validatePeerTLS() {
	s := l.PeerTLS
	secure := l.validateSide(s, "peer-", l.ListenPeerURLs)
	plain, somePlain := l.ListenPeerURLs.find(isPlain)
	switch {
	case !s.Enabled() && !demandsCertificate(s):
	case s.SelfSigned() && demandsCertificate(s):
		l.fail("%s cannot work with --peer-auto-tls, whose certificates nobody can verify; etcd ignores it, and admits anyone. "+
			"Remove it, or give each member --peer-cert-file, --peer-key-file and --peer-trusted-ca-file", strongest(s, "peer-"))
	case !secure && (s.ClientCertAuth || s.NamesCallers() || !s.Enabled()):
		l.closePeerPort(fmt.Errorf("%s would protect nothing, because no peer URL is https: %s admits anyone as a peer. "+
			"Set it together with a certificate and an https URL in --listen-peer-urls, or remove it", strongest(s, "peer-"), plain))
	case somePlain:
		l.warn("%s admits anyone as a peer, without TLS or a certificate; remove it once every member has an https peer URL", plain)
	case s.SelfSigned():
		l.warn("--peer-auto-tls encrypts peer traffic, but authenticates nobody")
	}
}

// closePeerPort lets a cluster of one start without the port that it cannot protect.
func (l *loader) closePeerPort(why error) {
	if len(l.InitialCluster) > 1 || l.InitialClusterState != NewCluster || l.Discovery.Enabled() {
		l.fail("%w", why)
		return
	}
	l.PeerPortClosed = why
	l.warn("the peer port stays closed, so no member can join: %v", why)
}

// validateSide checks the settings whose flags start with prefix, and reports whether any URL uses them.
func (l *loader) validateSide(s tlsconfig.Settings, prefix string, listen URLs) bool {
	if (s.CertFile == "") != (s.KeyFile == "") {
		l.fail("--%scert-file and --%[1]skey-file must be set together", prefix)
	}
	if (s.ClientCertFile == "") != (s.ClientKeyFile == "") {
		l.fail("--%sclient-cert-file and --%[1]sclient-key-file must be set together", prefix)
	}
	address, secure := listen.find(isSecure)
	if secure && !s.Enabled() {
		l.fail("%s needs a certificate; set --%scert-file and --%[2]skey-file, or --%[2]sauto-tls", address, prefix)
	}
	if secure && s.NamesCallers() && s.TrustedCAFile == "" && !s.ClientCertAuth {
		l.fail("allowed names need --%strusted-ca-file; without it etcd asks for no certificate, and admits anyone", prefix)
	}
	return secure
}

// checkFoundingTLS refuses to found a cluster whose peers would never use their certificates.
func (c *Config) checkFoundingTLS() error {
	if !c.PeerTLS.Enabled() || c.PeerPortClosed != nil || c.InitialClusterState != NewCluster {
		return nil
	}
	urls := c.ListenPeerURLs
	for _, m := range c.InitialCluster {
		urls = slices.Concat(urls, m.PeerURLs)
	}
	if _, secure := urls.find(isSecure); secure {
		return nil
	}
	return fmt.Errorf("%s would protect nothing, because no peer URL of the new cluster is https. Change --listen-peer-urls, "+
		"--initial-advertise-peer-urls and --initial-cluster to https, or remove the settings of peer TLS", strongest(c.PeerTLS, "peer-"))
}

func demandsCertificate(s tlsconfig.Settings) bool {
	return s.ClientCertAuth || s.TrustedCAFile != "" || s.CRLFile != "" || s.NamesCallers()
}

// strongest names the flag that asks for the most protection, among those that are set for
// one side.
func strongest(s tlsconfig.Settings, prefix string) string {
	side := "--client-"
	if prefix != "" {
		side = "--" + prefix
	}
	switch {
	case s.ClientCertAuth:
		return "--" + prefix + "client-cert-auth"
	case len(s.AllowedCNs) > 0:
		return side + "cert-allowed-cn"
	case len(s.AllowedHostnames) > 0:
		return side + "cert-allowed-hostname"
	case s.TrustedCAFile != "":
		return "--" + prefix + "trusted-ca-file"
	case s.CRLFile != "":
		return side + "crl-file"
	case s.CertFile != "":
		return "--" + prefix + "cert-file"
	}
	return "--" + prefix + "auto-tls"
}

// LoadTLS reads the files of both sides, and writes none. A side without TLS is nil.
func (c *Config) LoadTLS(on host.Host, logger *slog.Logger) (clients, peers *tlsconfig.Source, err error) {
	client, peer := c.ClientTLS, c.PeerTLS
	client.AutoDir, peer.AutoDir = filepath.Join(c.DataDir, "fixtures", "client"), filepath.Join(c.DataDir, "fixtures", "peer")
	client.Host, peer.Host = on, on
	peer.Domain = c.Discovery.Domain
	clientURLs := slices.Concat(c.AdvertiseClientURLs, c.ListenClientURLs, c.ListenClientHTTPURLs, c.ListenMetricsURLs)
	clients, clientErr := tlsconfig.ForClients(client, clientURLs.Hosts(), logger)
	peers, peerErr := tlsconfig.ForPeers(peer, slices.Concat(c.AdvertisePeerURLs, c.ListenPeerURLs).Hosts(), logger)
	return clients, peers, errors.Join(clientErr, peerErr)
}
