package config

import "strings"

// foreign describes a group of etcd's flags that Rung does not implement. Their
// values are never parsed or quoted, as some are passwords.
type foreign struct {
	// reason completes the warning, or gives the way out of a refusal.
	reason string
	// refused makes any value but "off" an error.
	refused bool
	// meant names the protective settings that the operator had in mind. Unless
	// one of them is given too, any value but "off" is an error.
	meant []string
	// valued and switches are the flags with and without an argument. A name that
	// ends in "~" also has a spelling that starts with "experimental-".
	valued, switches string
	// keys are spellings that exist only in files or as feature gates.
	keys string
}

var foreignFlags = []foreign{
	{
		refused: true,
		reason:  "Rung has no proxy mode and would start as a member; point clients at the members, or run `etcd grpc-proxy`",
		valued:  "proxy",
	},
	{
		reason:   "Rung serves only the v3 API",
		valued:   "v2-deprecation experimental-enable-v2v3 proxy-failure-wait proxy-refresh-interval proxy-dial-timeout proxy-write-timeout proxy-read-timeout discovery-fallback discovery-proxy",
		switches: "enable-v2",
	},
	{
		reason: "the Raft log is cut by --snapshot-count",
		valued: "max-wals max-snapshots",
	},
	{
		reason:   "Rung always syncs its log",
		switches: "unsafe-no-fsync",
	},
	{
		reason: "it tunes a part of etcd that Rung does not have",
		valued: `backend-batch-interval backend-batch-limit backend-bbolt-freelist-type~ bootstrap-defrag-threshold-megabytes~
			compaction-batch-limit~ compaction-sleep-interval~ downgrade-check-time~ raft-read-timeout raft-write-timeout`,
		switches: `memory-mlock~ initial-election-tick-advance socket-reuse-port socket-reuse-address experimental-set-member-localaddr
			experimental-stop-grpc-service-on-defrag experimental-txn-mode-write-with-shared-buffer`,
		keys: `socket-options.reuse-port socket-options.reuse-address grpc-additional-server-options
			feature-gates.FastLeaseKeepAlive feature-gates.PriorityRequest feature-gates.SetMemberLocalAddr
			feature-gates.StopGRPCServiceOnDefrag feature-gates.TxnModeWriteWithSharedBuffer`,
	},
	{
		reason:   "a member joins any cluster whose version it serves; lower that first with `rungctl downgrade`",
		switches: "next-cluster-version-compatible",
	},
	{
		reason: "etcd ignores it too; use trusted-ca-file",
		keys:   "ca-file client-transport-security.ca-file",
		meant:  []string{"trusted-ca-file"},
	},
	{
		reason: "etcd ignores it too; use the peers' trusted-ca-file",
		keys:   "peer-ca-file peer-transport-security.ca-file",
		meant:  []string{"peer-trusted-ca-file"},
	},
	{
		reason: "etcd ignores it too; in this section the key is client-cert-auth",
		keys:   "peer-transport-security.peer-client-cert-auth",
		meant:  []string{"peer-client-cert-auth", "peer-trusted-ca-file"},
	},
	{
		reason: "the messages of discovery are small",
		keys:   "discovery-config.client.max-request-bytes discovery-config.client.max-recv-bytes",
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
