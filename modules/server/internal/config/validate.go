package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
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
	l.validateBackup()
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

// CheckBootstrap checks the --initial-* settings. Call it only for an empty data
// directory: later starts ignore them, and they may have gone stale.
func (c *Config) CheckBootstrap() error {
	if c.firstStartFailure != nil {
		return c.firstStartFailure
	}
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
	return c.checkFoundingTLS()
}
