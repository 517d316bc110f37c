package config

import (
	"math"
	"time"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/tracing"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// A setting is one row of the table.
type setting struct {
	name string
	// aliases are other spellings: names of flags, keys nested in a file's
	// sections ("section.key"), and feature gates ("feature-gates.Name").
	aliases []string
	value   value
	initial string // the default, as it would be typed
	help    string

	// own marks a flag that etcd lacks. It applies beside --config-file.
	own bool
	// protective marks a setting that it is unsafe to ignore: it keeps someone out, or
	// the member would start on other data without it.
	protective bool
	// firstStart marks a protective setting that a member with data does not read.
	firstStart bool
	// secret marks a setting whose value is never shown.
	secret bool
	// needs is the feature without which the flag is an error that recommends
	// replacement. If there is none, the feature is one that a later release adds.
	needs       version.Feature
	replacement string
	// foreign is set for those of etcd's flags that Rung does not implement.
	foreign *foreign
}

type section struct {
	title    string
	settings []setting
}

// draft is a Config while it is read, with the settings that only help to work
// out others.
type draft struct {
	Config

	configFile                          string
	compactionMode, compactionRetention string
	leaseCheckpoints, compactHashCheck  bool
	metrics, logger, logFormat          string
	debug, rotateLogs                   bool
	logRotation                         logging.Rotation
	certValidityYears                   int
	checkConfig, version                bool
}

const (
	clientSection = "client-transport-security."
	peerSection   = "peer-transport-security."
	gatePrefix    = "feature-gates."
	experimental  = "experimental-"
)

func also(aliases ...string) []string { return aliases }

// table binds every setting that Rung implements to its place in d.
func (d *draft) table() []section {
	return []section{
		{"Member", d.memberSettings()},
		{"Cluster", d.clusterSettings()},
		{"Discovery", d.discoverySettings()},
		{"Limits", d.limitSettings()},
		{"Maintenance", d.maintenanceSettings()},
		{"Client TLS", d.clientTLSSettings()},
		{"Peer TLS", d.peerTLSSettings()},
		{"Security", d.securitySettings()},
		{"Backup", d.backupSettings()},
		{"Moving", append(d.followSettings(), d.etcdBinarySetting())},
		{"Logs and metrics", d.logSettings()},
		{"Tracing", d.tracingSettings()},
		{"Command", d.commandSettings()},
	}
}

func (d *draft) memberSettings() []setting {
	return []setting{
		{name: "name", value: text(&d.Name), initial: "default", help: "The member's name."},
		{name: "data-dir", protective: true, value: text(&d.DataDir), help: "The data directory. Default: NAME.rung, or from release 3.7.200 NAME.etcd if only that holds data."},
		{name: "wal-dir", protective: true, value: text(&d.WALDir), help: "A directory on another disk, to which the Raft log moves at the next start."},
		{name: "backend", own: true, value: text(&d.Backend), help: "The storage engine, bbolt or pebble. Default: what the data directory remembers, else pebble."},
		{name: "consensus", own: true, value: text(&d.Consensus), help: "The Raft library, etcdraft or hashiraft. Default: what the data directory remembers, else etcdraft."},
		{name: "listen-client-urls", value: urls(&d.ListenClientURLs), initial: "http://localhost:2379", help: "Where to serve gRPC and HTTP to clients."},
		{name: "listen-client-http-urls", value: urls(&d.ListenClientHTTPURLs), help: "Where to serve HTTP instead, which leaves only gRPC on the client URLs."},
		{name: "advertise-client-urls", value: urls(&d.AdvertiseClientURLs), help: "The client URLs in the member list. Default: those listened on."},
		{name: "listen-peer-urls", value: urls(&d.ListenPeerURLs), initial: "http://localhost:2380", help: "Where to serve other members."},
		{name: "initial-advertise-peer-urls", value: urls(&d.AdvertisePeerURLs), help: "Where other members reach this one. Default: its entry in the initial cluster, else those listened on."},
		{name: "enable-grpc-gateway", value: boolean(&d.EnableGateway), initial: "true", protective: true, help: "Serve the API as JSON under /v3/."},
	}
}

func (d *draft) clusterSettings() []setting {
	return []setting{
		{name: "initial-cluster", protective: true, firstStart: true, value: members(&d.InitialCluster), help: "The members at first start, as NAME=URL pairs. Default: this member alone."},
		{name: "initial-cluster-state", protective: true, firstStart: true, value: choice(&d.InitialClusterState, NewCluster, ExistingCluster), initial: "new", help: "Whether an empty member founds a cluster or joins one."},
		{name: "initial-cluster-token", value: text(&d.InitialClusterToken), initial: DefaultClusterToken, help: "Tells apart clusters that are founded with the same members."},
		{name: "force-new-cluster", protective: true, value: boolean(&d.ForceNewCluster), initial: "false", help: "Make a new cluster of this member alone, with all its data. Ignored if the previous start had it too."},
		{name: "version-skew", own: true, value: choice(&d.VersionSkew, SkewWindow, SkewNone), initial: "window", help: "Work with any release whose range overlaps, or only with an equal one."},
		{name: "strict-reconfig-check", value: boolean(&d.StrictReconfigCheck), initial: "true", help: "Refuse a change of members that would lose the quorum."},
		{name: "strict-reconfig-interval", own: true, value: duration(&d.StrictReconfigInterval), initial: "0s", help: "How long a member must have been connected to count in that check. etcd has 5s."},
		{name: "max-learners", aliases: also(experimental + "max-learners"), value: capped(number, &d.MaxLearners, 1000), initial: "1", help: "The most learners that the cluster may have."},
		{name: "heartbeat-interval", value: counted(&d.HeartbeatInterval, time.Millisecond, "milliseconds"), initial: "100", help: "The time between the leader's heartbeats."},
		{name: "election-timeout", value: counted(&d.ElectionTimeout, time.Millisecond, "milliseconds"), initial: "1000", help: "The silence after which a follower stands for election."},
		{name: "snapshot-count", value: orDefault(capped(number, &d.SnapshotCount, math.MaxInt64)), initial: "10000", help: "Log entries between cuts of the log."},
		{name: "snapshot-catchup-entries", aliases: also(experimental+"snapshot-catchup-entries", experimental+"snapshot-catch-up-entries"), value: orDefault(number(&d.SnapshotCatchUpEntries, 0, math.MaxInt64)), initial: "5000", help: "Log entries kept at a cut, for slow followers."},
	}
}

func (d *draft) limitSettings() []setting {
	return []setting{
		{name: "quota-backend-bytes", value: orDefault(size(&d.QuotaBytes, math.MinInt64, math.MaxInt64)), initial: "2GiB", help: "The size at which the NOSPACE alarm stops writes. Negative: no quota."},
		{name: "max-request-bytes", value: orDefault(capped(size, &d.MaxRequestBytes, 1<<30)), initial: "1572864", help: "The largest request. No write may exceed 64 MiB."},
		{name: "max-txn-ops", value: orDefault(capped(number, &d.MaxTxnOps, math.MaxInt32)), initial: "128", help: "The most operations in a transaction."},
		{name: "max-concurrent-streams", value: orDefault(number(&d.MaxConcurrentStreams, 0, math.MaxUint32)), initial: "4294967295", help: "The most calls in flight on one connection."},
		{name: "grpc-keepalive-min-time", value: duration(&d.Keepalive.MinTime), initial: "5s", help: "The shortest time allowed between a client's pings."},
		{name: "grpc-keepalive-interval", value: duration(&d.Keepalive.Interval), initial: "2h", help: "The silence after which the server pings a client. 0: never."},
		{name: "grpc-keepalive-timeout", value: duration(&d.Keepalive.Timeout), initial: "20s", help: "How long the server waits for the answer to a ping."},
	}
}

func (d *draft) maintenanceSettings() []setting {
	check := &d.CorruptionCheck
	return []setting{
		{name: "auto-compaction-mode", value: choice(&d.compactionMode, "periodic", "revision"), initial: "periodic", help: "Whether the retention is a time or a number of revisions."},
		{name: "auto-compaction-retention", value: text(&d.compactionRetention), initial: "0", help: "The history to keep: a time (a bare number is hours) or revisions. 0: all."},
		{name: "watch-progress-notify-interval", aliases: also(experimental + "watch-progress-notify-interval"), value: orDefault(duration(&d.WatchProgressNotifyInterval)), initial: "10m", help: "The time between progress reports to idle watchers that ask for them."},
		{name: "enable-lease-checkpoint", aliases: also(experimental+"enable-lease-checkpoint", gatePrefix+"LeaseCheckpoint"), value: boolean(&d.leaseCheckpoints), initial: "true", help: "Record the time left of leases, from cluster version 3.5."},
		{name: "lease-checkpoint-interval", own: true, aliases: also(experimental + "lease-checkpoint-interval"), value: orDefault(duration(&d.LeaseCheckpointInterval)), initial: "5m", help: "The time between those records."},
		{name: "initial-corrupt-check", protective: true, aliases: also(experimental+"initial-corrupt-check", gatePrefix+"InitialCorruptCheck"), value: boolean(&check.Initial), initial: "false", help: "Compare the whole store with the peers before serving clients, and not only its newest part."},
		{name: "corrupt-check-time", protective: true, aliases: also(experimental + "corrupt-check-time"), value: duration(&check.Interval), initial: "12h", help: "The time between comparisons of the members' whole stores. 0: only after a start or an election."},
		{name: "compact-hash-check-enabled", protective: true, aliases: also(experimental+"compact-hash-check-enabled", gatePrefix+"CompactHashCheck"), value: boolean(&d.compactHashCheck), initial: "true", help: "Compare the hashes recorded at compactions, from cluster version 3.6."},
		{name: "compact-hash-check-time", aliases: also(experimental + "compact-hash-check-time"), value: orDefault(duration(&check.CompactionInterval)), initial: "1m", help: "The time between those comparisons."},
	}
}

func (d *draft) clientTLSSettings() []setting {
	s := &d.ClientTLS
	return protect([]setting{
		{name: "cert-file", aliases: also(clientSection + "cert-file"), value: text(&s.CertFile), help: "The certificate for https client URLs."},
		{name: "key-file", aliases: also(clientSection + "key-file"), value: text(&s.KeyFile), help: "Its key."},
		{name: "trusted-ca-file", aliases: also(clientSection + "trusted-ca-file"), value: text(&s.TrustedCAFile), help: "The authorities of clients' certificates. Setting it demands a certificate."},
		{name: "client-cert-auth", aliases: also(clientSection + "client-cert-auth"), value: boolean(&s.ClientCertAuth), initial: "false", help: "Demand a certificate, whose common name may stand for a user."},
		{name: "client-crl-file", aliases: also(clientSection + "crl-file"), value: text(&s.CRLFile), help: "Revoked client certificates."},
		{name: "client-cert-allowed-cn", aliases: also(clientSection + "allowed-cn"), value: list(&s.AllowedCNs), help: "Admit only certificates with one of these common names."},
		{name: "client-cert-allowed-hostname", aliases: also(clientSection + "allowed-hostname"), value: list(&s.AllowedHostnames), help: "Admit only certificates valid for one of these hosts."},
		{name: "auto-tls", aliases: also(clientSection + "auto-tls"), value: boolean(&s.AutoTLS), initial: "false", help: "Without a certificate, generate one."},
	})
}

func (d *draft) peerTLSSettings() []setting {
	s := &d.PeerTLS
	return protect([]setting{
		{name: "peer-cert-file", aliases: also(peerSection + "cert-file"), value: text(&s.CertFile), help: "The certificate for https peer URLs."},
		{name: "peer-key-file", aliases: also(peerSection + "key-file"), value: text(&s.KeyFile), help: "Its key."},
		{name: "peer-client-cert-file", aliases: also(peerSection + "client-cert-file"), value: text(&s.ClientCertFile), help: "A different certificate for calling peers."},
		{name: "peer-client-key-file", aliases: also(peerSection + "client-key-file"), value: text(&s.ClientKeyFile), help: "Its key."},
		{name: "peer-trusted-ca-file", aliases: also(peerSection + "trusted-ca-file"), value: text(&s.TrustedCAFile), help: "The authorities of peers' certificates."},
		{name: "peer-client-cert-auth", aliases: also(peerSection + "client-cert-auth"), value: boolean(&s.ClientCertAuth), initial: "false", help: "Demand a verified certificate. Implied by a CA file."},
		{name: "peer-crl-file", aliases: also(peerSection + "crl-file"), value: text(&s.CRLFile), help: "Revoked peer certificates."},
		{name: "peer-cert-allowed-cn", aliases: also(peerSection + "allowed-cn"), value: list(&s.AllowedCNs), help: "Admit only certificates with one of these common names."},
		{name: "peer-cert-allowed-hostname", aliases: also(peerSection + "allowed-hostname"), value: list(&s.AllowedHostnames), help: "Admit only certificates valid for one of these hosts."},
		{name: "peer-skip-client-san-verification", aliases: also(experimental+"peer-skip-client-san-verification", peerSection+"skip-client-san-verification"), value: boolean(&s.SkipSANCheck), initial: "false", help: "Do not match a caller's address against its certificate."},
		{name: "peer-auto-tls", aliases: also(peerSection + "auto-tls"), value: boolean(&s.AutoTLS), initial: "false", help: "Without a certificate, generate one. Peers are then not authenticated."},
	})
}

func (d *draft) securitySettings() []setting {
	s := &d.ClientTLS // copied to the peers' side afterwards
	return protect([]setting{
		{name: "cipher-suites", value: listOf(&s.CipherSuites, tlsconfig.ParseCipherSuite), help: "The cipher suites for TLS 1.2. Default: Go's."},
		{name: "tls-min-version", value: parsed(&s.MinVersion, "version", tlsconfig.ParseVersion), initial: "TLS1.2", help: "The oldest TLS version, TLS1.2 or TLS1.3."},
		{name: "tls-max-version", value: parsed(&s.MaxVersion, "version", tlsconfig.ParseVersion), help: "The newest TLS version."},
		{name: "self-signed-cert-validity", value: orDefault(capped(number, &d.certValidityYears, 200)), initial: "1", help: "The years for which a generated certificate is valid."},
		{name: "cors", value: list(&d.CORS), help: "The origins whose pages may make HTTP requests, or * for all."},
		{name: "host-whitelist", value: list(&d.HostWhitelist), initial: "*", help: "The host names accepted in HTTP requests without TLS."},
		{name: "auth-token", value: tokenSpec(&d.AuthToken), initial: "simple", help: "The kind of token: simple, or jwt with etcd's options."},
		{name: "auth-token-ttl", value: orDefault(counted(&d.AuthTokenTTL, time.Second, "seconds")), initial: "300", help: "The life of a simple token."},
		{name: "bcrypt-cost", value: bcryptCost(&d.BcryptCost), initial: "10", help: "The cost of hashing a password, 4 to 31."},
		{name: "member-list-auth", own: true, value: boolean(&d.MemberListAuth), initial: "true", help: "With authentication on, list the members only for a user, as etcd does."},
	})
}

func (d *draft) logSettings() []setting {
	return []setting{
		{name: "log-level", value: parsed(&d.Log.Level, "level", logging.ParseLevel), initial: "info", help: "debug, info, warn, error, panic or fatal."},
		{name: "debug", value: boolean(&d.debug), initial: "false", help: "The same as --log-level=debug."},
		{name: "log-outputs", value: list(&d.Log.Outputs), initial: "default", help: "stderr (the default), stdout, systemd/journal or files."},
		{name: "log-format", value: choice(&d.logFormat, "json", "console"), initial: "json", help: "The shape of zap's lines."},
		{name: "logger", value: choice(&d.logger, "zap", "capnslog"), initial: "zap", help: "The style of the log. Only release 3.4 has capnslog."},
		{name: "log-output", needs: release.LogOutputFlag, replacement: "--log-outputs", value: list(&d.Log.Outputs), help: "Release 3.4 only: the same as --log-outputs."},
		{name: "log-package-levels", needs: release.LogPackageLevelsFlag, replacement: "--log-level", value: packageLevels(&d.Log.PackageLevels), help: "Release 3.4 only: levels by package, such as mvcc=DEBUG."},
		{name: "enable-log-rotation", value: boolean(&d.rotateLogs), initial: "false", help: "Rename a log file when it is full, and begin another."},
		{name: "log-rotation-config-json", value: parsed(&d.logRotation, "JSON", logging.ParseRotation), initial: `{"maxsize":100}`, help: "maxsize in MiB, maxage in days, maxbackups, localtime and compress."},
		{name: "warning-apply-duration", aliases: also(experimental + "warning-apply-duration"), value: orDefault(duration(&d.Warnings.Apply)), initial: "100ms", help: "Log a command that takes longer to apply."},
		{name: "warning-unary-request-duration", aliases: also(experimental + "warning-unary-request-duration"), value: orDefault(duration(&d.Warnings.UnaryRequest)), initial: "300ms", help: "Log a call that takes longer to answer."},
		{name: "listen-metrics-urls", value: urls(&d.ListenMetricsURLs), help: "Further URLs that serve only metrics and probes."},
		{name: "metrics", value: choice(&d.metrics, "basic", "extensive"), initial: "basic", help: "extensive adds a latency histogram for each RPC."},
		{name: "enable-pprof", value: boolean(&d.EnablePprof), initial: "false", help: "Serve Go's profiles under /debug/pprof/ on the client URLs."},
	}
}

func (d *draft) tracingSettings() []setting {
	t := &d.Tracing
	settings := []setting{
		{name: "enable-distributed-tracing", value: boolean(&t.Enabled), initial: "false", help: "Send spans of gRPC calls to an OpenTelemetry collector."},
		{name: "distributed-tracing-address", value: text(&t.Address), initial: "localhost:4317", help: "The collector, which takes OTLP over gRPC without TLS."},
		{name: "distributed-tracing-service-name", value: text(&t.ServiceName), initial: "etcd", help: "The service's name in spans."},
		{name: "distributed-tracing-instance-id", value: text(&t.InstanceID), help: "This member's name in spans."},
		{name: "distributed-tracing-sampling-rate", value: number(&t.SamplingRate, 0, tracing.AllCalls), initial: "0", help: "Calls traced in a million, besides those whose caller is tracing."},
	}
	for i := range settings {
		settings[i].aliases = also(experimental + settings[i].name)
	}
	return settings
}

func (d *draft) commandSettings() []setting {
	return []setting{
		{name: "config-file", own: true, value: text(&d.configFile), help: "A YAML or JSON file that replaces etcd's flags and variables."},
		{name: "check-config", own: true, value: boolean(&d.checkConfig), help: "Check the settings and their files, print those in effect, and exit."},
		{name: "version", own: true, value: boolean(&d.version), help: "Print the version and exit."},
	}
}

func protect(settings []setting) []setting {
	for i := range settings {
		settings[i].protective = true
	}
	return settings
}
