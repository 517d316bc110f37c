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
	l.validateFollow()
}

func (l *loader) validateListeners() {
	if len(l.ListenClientURLs) == 0 || len(l.ListenPeerURLs) == 0 {
		l.fail("--listen-client-urls and --listen-peer-urls each need at least one URL")
	}
	// Only a port for clients can tell TLS from plain connections.
	lists := []URLs{l.ListenClientURLs, l.ListenClientHTTPURLs, l.ListenMetricsURLs}
	lists = slices.AppendSeq(lists, slices.Chunk(l.ListenPeerURLs, 1))
	takenBy := map[string]int{}
	for i, list := range lists {
		for _, u := range list {
			address := u.Host + u.Path
			if other, taken := takenBy[address]; taken && other != i && !isAnyPort(u) {
				l.fail("%s appears twice among the --listen-*-urls; give each its own port", address)
			}
			takenBy[address] = i
		}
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

	if plain, found := clientURLs.find(isPlain); found && (client.Enabled() || demandsCertificate(client)) {
		l.warn("%s admits any client, without TLS or a certificate", plain)
	}
	switch plain, found := l.ListenPeerURLs.find(isPlain); {
	case found && (peer.Enabled() || demandsCertificate(peer)):
		l.warn("%s admits anyone as a peer, without TLS or a certificate; remove it once every member has an https peer URL", plain)
	case peer.AutoTLS && peer.CertFile == "":
		l.warn("--peer-auto-tls encrypts peer traffic, but authenticates nobody")
	case peer.CertFile != "" && !demandsCertificate(peer):
		l.warn("without --peer-trusted-ca-file, anyone with a certificate that the system trusts is admitted as a peer")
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
	_, secure := listen.find(isSecure)
	switch {
	case !secure || s.TrustedCAFile != "":
	case s.ClientCertAuth:
		l.warn("without --%strusted-ca-file, a certificate from any authority that the system trusts is admitted", prefix)
	case len(s.AllowedCNs)+len(s.AllowedHostnames) > 0:
		l.fail("allowed names need --%strusted-ca-file; without it etcd asks for no certificate, and admits anyone", prefix)
	case s.CRLFile != "" && prefix == "":
		l.warn("--client-crl-file has no effect, because clients are not asked for certificates; set --trusted-ca-file")
	}
}

// CheckBootstrap checks the --initial-* settings. Call it only for an empty data
// directory: later starts ignore them, and they may have gone stale.
func (c *Config) CheckBootstrap() error {
	if c.Discovery.V2 != "" {
		return errors.New("--discovery uses the v2 API, which Rung lacks; use --discovery-token and --discovery-endpoints, or --initial-cluster")
	}
	if c.Discovery.Enabled() {
		return nil
	}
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
