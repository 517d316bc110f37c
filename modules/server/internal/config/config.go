// Package config reads the server's settings from flags, ETCD_* variables and a
// YAML file.
//
// One table (settings.go and foreign.go) drives all three sources, the help text
// and the reference in docs/configuration.md. Nothing that an operator wrote is
// dropped in silence: it takes effect, earns a warning, or is an error, and what
// protects the member or its data is never dropped with only a warning. Warnings
// and errors never quote the value of a setting that may hold a secret.
package config

import (
	"net/url"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/tracing"
)

// Config is a member's settings, with every default filled in.
type Config struct {
	Name    string
	DataDir string
	// DefaultDataDir says that DataDir is NAME.rung because no setting names another.
	DefaultDataDir bool
	// WALDir is empty to leave the Raft log where it is.
	WALDir string
	// Backend and Consensus name plug-ins. Empty means what the data directory
	// remembers, or else the default.
	Backend, Consensus string
	VersionSkew        VersionSkew

	ListenPeerURLs, AdvertisePeerURLs     URLs
	ListenClientURLs, AdvertiseClientURLs URLs
	// ListenClientHTTPURLs, if set, take all HTTP away from ListenClientURLs.
	ListenClientHTTPURLs URLs
	ListenMetricsURLs    URLs

	// InitialCluster is in the order written. It includes this member once
	// [Config.CheckBootstrap] has passed.
	InitialCluster      []Member
	InitialClusterToken string
	InitialClusterState ClusterState
	// Discovery, if enabled, is to replace InitialCluster at the first start.
	Discovery              Discovery
	ForceNewCluster        bool
	StrictReconfigCheck    bool
	StrictReconfigInterval time.Duration
	MaxLearners            int

	Backup Backup
	Follow Follow
	Etcd   Etcd

	HeartbeatInterval, ElectionTimeout    time.Duration
	SnapshotCount, SnapshotCatchUpEntries uint64

	// QuotaBytes is positive; with the quota off it is math.MaxInt64.
	QuotaBytes           int64
	MaxRequestBytes      int
	MaxTxnOps            int
	MaxConcurrentStreams uint32
	Keepalive            Keepalive

	AutoCompaction              AutoCompaction
	WatchProgressNotifyInterval time.Duration
	// LeaseCheckpointInterval is zero when checkpoints are switched off.
	LeaseCheckpointInterval time.Duration
	CorruptionCheck         CorruptionCheck

	// AuthToken is "simple", or "jwt" followed by its options.
	AuthToken      string
	AuthTokenTTL   time.Duration
	BcryptCost     int
	MemberListAuth bool

	ClientTLS, PeerTLS tlsconfig.Settings
	// PeerPortClosed, if not nil, is why the peer port must not open. It stops a member that has peers.
	PeerPortClosed error
	// CORS and HostWhitelist allow everything if they hold "*", as does an empty HostWhitelist.
	CORS, HostWhitelist []string

	EnableGateway bool
	EnablePprof   bool
	// ExtensiveMetrics adds a latency histogram for each RPC.
	ExtensiveMetrics bool
	Log              logging.Options
	Warnings         Warnings
	Tracing          tracing.Options

	// firstStartFailure names the ignored settings that a member without data would miss.
	firstStartFailure error
}

// Warnings are the times beyond which work is logged as slow.
type Warnings struct{ Apply, UnaryRequest time.Duration }

// A Member is one entry of --initial-cluster. One that was added and has not started
// has no name.
type Member struct {
	Name     string
	PeerURLs URLs
}

// InitialPairs returns the initial cluster as NAME=URL pairs.
func (c *Config) InitialPairs() (pairs []string) {
	for _, m := range c.InitialCluster {
		for _, u := range m.PeerURLs.Strings() {
			pairs = append(pairs, m.Name+"="+u)
		}
	}
	return pairs
}

// URLs are addresses with the scheme http, https, unix or unixs.
type URLs []url.URL

// Strings returns the URLs as text.
func (urls URLs) Strings() []string {
	texts := make([]string, len(urls))
	for i := range urls {
		texts[i] = urls[i].String()
	}
	return texts
}

// Hosts returns the URLs' host names, without ports.
func (urls URLs) Hosts() []string {
	hosts := make([]string, len(urls))
	for i := range urls {
		hosts[i] = urls[i].Hostname()
	}
	return hosts
}

// DefaultClusterToken is the --initial-cluster-token of an operator who has chosen none.
const DefaultClusterToken = "etcd-cluster"

// ClusterState says what a member with an empty data directory does.
type ClusterState string

// The values of --initial-cluster-state.
const (
	NewCluster      ClusterState = "new"
	ExistingCluster ClusterState = "existing"
)

// VersionSkew says which releases may exchange Raft traffic.
type VersionSkew string

// The values of --version-skew.
const (
	SkewWindow VersionSkew = "window"
	SkewNone   VersionSkew = "none"
)

// Keepalive holds gRPC's ping settings. A zero Interval or Timeout means that
// the server does not ping.
type Keepalive struct {
	MinTime, Interval, Timeout time.Duration
}

// AutoCompaction says how much history to keep. At most one field is set; with
// neither, nothing is compacted automatically.
type AutoCompaction struct {
	Period    time.Duration
	Revisions int64
}

// CorruptionCheck says when members compare hashes. A zero interval is off.
type CorruptionCheck struct {
	// Initial compares with the peers before clients are served.
	Initial bool
	// Interval is the time between comparisons of the whole store.
	Interval time.Duration
	// CompactionInterval is the time between comparisons of the hashes recorded
	// at compactions.
	CompactionInterval time.Duration
}
