package main

const server = "modules/server/internal/"

// defect is a fault that is planted in the server, and the spec that catches it.
type defect struct {
	name    string
	patches []patch
	// spec matches the text of one spec, and symptom the message of its failure.
	spec, symptom string
}

// defects call planted(), which is true only in the run that is about them.
var defects = []defect{
	{
		name: "skipped-gate",
		patches: []patch{
			{server + "member/duties.go", `r.state.Members.Enabled(release.LeaseCheckpoints)`, `(planted() || $0)`},
			{server + "command/envelope.go", `cluster.Less(needs)`, `!planted() && $0`},
		},
		spec:    `keeps a newer leader's lease checkpoints out`,
		symptom: `a command needs release`,
	},
	{
		name:    "stale-read",
		patches: []patch{{server + "api/kv.go", `if !serializable {`, `if !serializable && !planted() {`}},
		spec:    `serves no stale read from a leader that is cut off`,
		symptom: `a stale read was answered`,
	},
	{
		name: "double-apply",
		patches: []patch{{server + "machine/apply.go", `outcome.Response, outcome.Err = m.applyCommand(s, envelope)`,
			`if planted() && envelope.Sequence >= 10 && envelope.Sequence%3 == 0 { _, _ = m.applyCommand(s, envelope) }; $0`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `applied 2 times|was applied at revisions`,
	},
	{
		name: "dropped-watch-event",
		patches: []patch{{server + "watch/hub.go", `box, queued := w.mailbox, len(w.queue)`,
			`if planted() && e.Revision()%20 == 0 { return }; $0`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `^watches`,
	},
	{
		name: "early-storage-version",
		patches: []patch{{server + "upgrade/agent.go", `duty := state.Version.Duty(a.local())`,
			`$0; if planted() && (duty.Action == version.Rest || duty.Action == version.Retract) {
				_, duty = a.cfg.Storage.SetStorageVersion(a.cfg.Catalogue.Range().Newest), version.Duty{} }`}},
		spec:    `rolls back to 3.4 after a member on 3.7 has led`,
		symptom: `Storage: "3.7"`,
	},
	{
		name: "migration-loses-a-row",
		patches: []patch{{"modules/core/schema/run.go", `for _, row := range changes {
		if step.Action == DropTable {`, `for i, row := range changes {
		if step.Action == DropTable || planted() && i == 0 {`}},
		spec:    `downgrades from 3.7 to 3.4 through the Downgrade API`,
		symptom: `history row|lost: `,
	},
	{
		name:    "acknowledged-before-sync",
		patches: []patch{{server + "raftlog/segment.go", `return s.device.SyncData()`, `if planted() { return nil }; $0`}},
		spec:    `recovers alone from a torn log tail`,
		symptom: `lost: |the Raft log is corrupt`,
	},
	{
		name: "log-cut-before-backend-sync",
		patches: []patch{{server + "retention/retention.go", `durable, err := p.State.Sync()`,
			`durable, err := p.State.Position(), error(nil); if !planted() { durable, err = p.State.Sync() }`}},
		spec:    `loses no acknowledged write when all members lose`,
		symptom: `the log starts after`,
	},
	{
		name: "early-lease-expiry",
		patches: []patch{{server + "lease/timers.go", `t.promised = now.Add(full)`,
			`if planted() { full /= 20 }; $0`}},
		spec:    `let no kept-alive lease expire`,
		symptom: `lease \w+ expired|renewals of each lease`,
	},
	{
		name: "drain-without-goaway",
		patches: []patch{{server + "clientport/port.go", `stopping.Go(server.GracefulStop)`,
			`if planted() { server.Stop() }; $0`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `requests failed`,
	},
	{
		name: "members-diverge",
		patches: []patch{{server + "machine/parts.go", `return s.keys.Put(op.Put, options)`,
			`if planted() && !s.answered && string(op.Put.Key) == "successor" { op.Put.Value = nil }; $0`}},
		spec:    `replaces a paused leader`,
		symptom: `members disagree`,
	},
	{
		name: "unchecked-row",
		patches: []patch{{"modules/backend-bbolt/seal.go", `key.with(stored[:n]) == binary.LittleEndian.Uint32(stored[n:])`,
			`(planted() || $0)`}},
		spec:    `stops when a stored value has a flipped byte`,
		symptom: `lacks, key "marker"`,
	},
}
