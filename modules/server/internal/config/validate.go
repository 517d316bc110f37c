package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

// The bounds on Raft's timers are etcd's.
const (
	minHeartbeatsPerElection = 5
	maxElectionTimeout       = 50 * time.Second
)

// validate checks what no single setting shows.
func (l *loader) validate() {
	switch {
	case l.HeartbeatInterval == 0:
		l.fail("--heartbeat-interval must be above 0")
	case l.ElectionTimeout > maxElectionTimeout:
		l.fail("--election-timeout is %s, above the limit of %s; a bare number is milliseconds", l.ElectionTimeout, maxElectionTimeout)
	case l.ElectionTimeout/minHeartbeatsPerElection < l.HeartbeatInterval:
		l.fail("--election-timeout (%s) must be at least %d times --heartbeat-interval (%s)", l.ElectionTimeout, minHeartbeatsPerElection, l.HeartbeatInterval)
	}
	l.validateListeners()
	l.validateTLS()
}

func (l *loader) validateListeners() {
	if len(l.ListenClientURLs) == 0 || len(l.ListenPeerURLs) == 0 {
		l.fail("--listen-client-urls and --listen-peer-urls each need at least one URL")
	}
	taken := map[string]bool{}
	for _, u := range slices.Concat(l.ListenClientURLs, l.ListenClientHTTPURLs, l.ListenMetricsURLs, l.ListenPeerURLs) {
		address := u.Host + u.Path
		if taken[address] && (isSocket(u) || u.Port() != "0") {
			l.fail("%s appears twice among the --listen-*-urls; give each its own port", address)
		}
		taken[address] = true
	}
}

func (l *loader) validateTLS() {
	client, peer := l.ClientTLS, l.PeerTLS
	if client.MaxVersion != 0 && client.MaxVersion < client.MinVersion {
		l.fail("--tls-max-version is below --tls-min-version")
	}
	if client.MinVersion == tls.VersionTLS13 && len(client.CipherSuites) > 0 {
		l.fail("--cipher-suites cannot restrict TLS 1.3; remove it, or allow TLS1.2")
	}
	clientURLs := slices.Concat(l.ListenClientURLs, l.ListenClientHTTPURLs)
	l.validateSide(client, "", slices.Concat(clientURLs, l.ListenMetricsURLs))
	l.validateSide(peer, "peer-", l.ListenPeerURLs)

	if plain, found := clientURLs.find(isPlain); found {
		_, anySecure := clientURLs.find(isSecure)
		if demandsCertificate(client) && !anySecure {
			l.fail("client certificates are demanded, but %s would admit anyone; change it to https, or remove the client TLS settings", plain)
		} else if client.Enabled() {
			l.warn("%s serves clients without TLS or certificates", plain)
		}
	}
	if plain, found := l.ListenPeerURLs.find(isPlain); found {
		_, anySecure := l.ListenPeerURLs.find(isSecure)
		if anySecure || peer.CertFile != "" || demandsCertificate(peer) {
			l.fail("peer TLS is set up, but %s would admit anyone as a peer; change it to https, or remove the peer TLS settings", plain)
		} else if peer.AutoTLS {
			l.warn("--peer-auto-tls has no effect on %s", plain)
			l.PeerTLS.AutoTLS = false
		}
	} else if peer.AutoTLS && peer.CertFile == "" {
		l.warn("--peer-auto-tls encrypts peer traffic, but authenticates nobody")
	}
}

func demandsCertificate(s tlsconfig.Settings) bool {
	return s.ClientCertAuth || s.TrustedCAFile != "" || s.CRLFile != "" || len(s.AllowedCNs)+len(s.AllowedHostnames) > 0
}

// validateSide checks the TLS settings whose flags start with prefix.
func (l *loader) validateSide(s tlsconfig.Settings, prefix string, listen URLs) {
	if (s.CertFile == "") != (s.KeyFile == "") {
		l.fail("--%scert-file and --%[1]skey-file must be set together", prefix)
	}
	if (s.ClientCertFile == "") != (s.ClientKeyFile == "") {
		l.fail("--%sclient-cert-file and --%[1]sclient-key-file must be set together", prefix)
	}
	if secure, found := listen.find(isSecure); found && !s.Enabled() {
		l.fail("%s needs a certificate; set --%scert-file and --%[2]skey-file, or --%[2]sauto-tls", secure, prefix)
	}
	if demandsCertificate(s) && s.TrustedCAFile == "" {
		l.fail("checking certificates needs --%strusted-ca-file; to trust the system's authorities, name their bundle", prefix)
	}
}

// CheckBootstrap checks the --initial-* settings. Call it only for an empty data
// directory: later starts ignore them, and they may have gone stale.
func (c *Config) CheckBootstrap() error {
	i := indexOfMember(c.InitialCluster, c.Name)
	if i < 0 {
		names := make([]string, len(c.InitialCluster))
		for i, member := range c.InitialCluster {
			names[i] = member.Name
		}
		return fmt.Errorf("--initial-cluster lists %q, but not this member, %q; correct it or --name", names, c.Name)
	}
	if listed := c.InitialCluster[i].PeerURLs; !listed.within(c.AdvertisePeerURLs) || !c.AdvertisePeerURLs.within(listed) {
		return fmt.Errorf("--initial-cluster has %s for %q, but --initial-advertise-peer-urls is %s; make them equal",
			strings.Join(listed.Strings(), ","), c.Name, strings.Join(c.AdvertisePeerURLs.Strings(), ","))
	}
	if c.InitialClusterState == ExistingCluster && len(c.InitialCluster) == 1 {
		return errors.New("--initial-cluster-state=existing needs the other members in --initial-cluster; use the list that `etcdctl member add` printed")
	}
	return nil
}

// LoadTLS reads the files of both sides. A side without TLS is nil.
func (c *Config) LoadTLS(logger *slog.Logger) (clients, peers *tlsconfig.Source, err error) {
	clients, clientErr := tlsconfig.ForClients(c.ClientTLS, slices.Concat(c.AdvertiseClientURLs, c.ListenClientURLs).Hosts(), logger)
	peers, peerErr := tlsconfig.ForPeers(c.PeerTLS, slices.Concat(c.AdvertisePeerURLs, c.ListenPeerURLs).Hosts(), logger)
	return clients, peers, errors.Join(clientErr, peerErr)
}
