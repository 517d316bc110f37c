package config

import "strings"

// foreign describes a group of etcd's flags that Rung does not implement. Their
// values are never parsed or quoted, as some are passwords.
type foreign struct {
	// reason completes the warning, or gives the way out of a refusal.
	reason string
	// refused makes any value but "off" an error.
	refused bool
	// valued and switches are the flags with and without an argument. A name that
	// ends in "~" also has a spelling that starts with "experimental-".
	valued, switches string
	// keys are spellings that exist only in files or as feature gates.
	keys string
}

var foreignFlags = []foreign{
	{
		refused:  true,
		reason:   "Rung does not rewrite the members of a data directory; restore a backup with `rung snapshot restore` to form a new cluster",
		switches: "force-new-cluster",
	},
	{
		refused: true,
		reason:  "without discovery each member would found a cluster of its own; list the members in --initial-cluster",
		valued:  "discovery discovery-srv discovery-token discovery-endpoints",
		keys:    "discovery-config.discovery-token discovery-config.endpoints",
	},
	{
		refused: true,
		reason:  "Rung has no proxy mode and would start as a member; point clients at the members, or run `etcd grpc-proxy`",
		valued:  "proxy",
	},
	{
		reason: "Rung has no discovery",
		valued: `discovery-srv-name discovery-fallback discovery-proxy discovery-dial-timeout discovery-request-timeout
			discovery-keepalive-time discovery-keepalive-timeout discovery-cert discovery-key discovery-cacert
			discovery-user discovery-password`,
		switches: "discovery-insecure-transport discovery-insecure-skip-tls-verify",
		keys: `discovery-config.dial-timeout discovery-config.request-timeout discovery-config.keep-alive-time
			discovery-config.keep-alive-timeout discovery-config.secure discovery-config.auth`,
	},
	{
		reason:   "Rung serves only the v3 API",
		valued:   "v2-deprecation experimental-enable-v2v3 proxy-failure-wait proxy-refresh-interval proxy-dial-timeout proxy-write-timeout proxy-read-timeout",
		switches: "enable-v2",
	},
	{
		reason: "the Raft log stays in --data-dir, and is cut by --snapshot-count",
		valued: "wal-dir max-wals max-snapshots",
	},
	{
		reason:   "Rung always syncs its log",
		switches: "unsafe-no-fsync",
	},
	{
		reason: "it tunes a part of etcd that Rung does not have",
		valued: `backend-batch-interval backend-batch-limit backend-bbolt-freelist-type~ bootstrap-defrag-threshold-megabytes~
			compaction-batch-limit~ compaction-sleep-interval~ downgrade-check-time~ raft-read-timeout raft-write-timeout
			warning-apply-duration~ warning-unary-request-duration~`,
		switches: `memory-mlock~ initial-election-tick-advance socket-reuse-port socket-reuse-address experimental-set-member-localaddr
			experimental-stop-grpc-service-on-defrag experimental-txn-mode-write-with-shared-buffer`,
		keys: `socket-options.reuse-port socket-options.reuse-address grpc-additional-server-options
			feature-gates.FastLeaseKeepAlive feature-gates.PriorityRequest feature-gates.SetMemberLocalAddr
			feature-gates.StopGRPCServiceOnDefrag feature-gates.TxnModeWriteWithSharedBuffer`,
	},
	{
		reason: "name each feature gate that you want",
		keys:   "feature-gates.AllAlpha feature-gates.AllBeta",
	},
	{
		reason:   "Rung always behaves as if it were on",
		switches: "pre-vote experimental-enable-lease-checkpoint-persist",
		keys:     "feature-gates.LeaseCheckpointPersist",
	},
	{
		reason: "Rung never calls a client URL",
		valued: "client-cert-file client-key-file",
		keys: `client-transport-security.client-cert-file client-transport-security.client-key-file
			client-transport-security.skip-client-san-verification`,
	},
	{
		reason:   "Rung appends to its log files; rotate them with logrotate's copytruncate",
		valued:   "log-rotation-config-json",
		switches: "enable-log-rotation",
	},
	{
		reason:   "Rung exports no traces",
		valued:   "distributed-tracing-address~ distributed-tracing-service-name~ distributed-tracing-instance-id~ distributed-tracing-sampling-rate~",
		switches: "enable-distributed-tracing~",
	},
}

// settings returns a row for each of the group's flags.
func (f *foreign) settings() []setting {
	var settings []setting
	add := func(names string, isSwitch bool) {
		for name := range strings.FieldsSeq(names) {
			row := setting{foreign: f, value: value{isSwitch: isSwitch}}
			var hasOldSpelling bool
			if row.name, hasOldSpelling = strings.CutSuffix(name, "~"); hasOldSpelling {
				row.aliases = also(experimental + row.name)
			}
			settings = append(settings, row)
		}
	}
	add(f.valued, false)
	add(f.switches, true)
	add(f.keys, false)
	return settings
}

// isOff reports whether text, the value of a refused flag, asks for nothing.
func isOff(text string) bool {
	on, err := parseBool(text)
	return text == "" || (err == nil && !on)
}
