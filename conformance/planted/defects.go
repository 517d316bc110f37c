package main

const server = "modules/server/internal/"

// defect is a fault that is planted in the server, and the spec that catches it.
type defect struct {
	name    string
	patches []patch
	// spec matches the text of one spec, and symptom the message of its failure.
	// A defect with no spec is left to the simulation.
	spec, symptom string
}

// defects call planted(), which is true only in the run that is about them.
var defects = []defect{
	{
		name: "skipped-gate",
		patches: []patch{
			{server + "member/background.go", `r.state.Members.Enabled(release.LeaseCheckpoints)`, `(planted() || $0)`},
			{server + "format/command/envelope.go", `cluster.Less(needs)`, `!planted() && $0`},
		},
		spec:    `keeps a newer leader's lease checkpoints out`,
		symptom: `a command needs release`,
	},
	{
		name:    "stale-read",
		patches: []patch{{server + "front/api/kv.go", `if !serializable {`, `if !serializable && !planted() {`}},
		spec:    `serves no stale read from a leader that is cut off`,
		symptom: `a stale read was answered`,
	},
	{
		name: "double-apply",
		patches: []patch{{server + "state/machine/apply.go", `outcome.Response, outcome.Err = m.applyCommand(s, envelope)`,
			`if planted() && envelope.Sequence >= 10 && envelope.Sequence%3 == 0 { _, _ = m.applyCommand(s, envelope) }; $0`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `applied 2 times|was applied at revisions`,
	},
	{
		name: "members-apply-otherwise",
		patches: []patch{{server + "state/machine/parts.go", `return s.keys.Put(op.Put, options)`,
			// The spec, which runs on the newest release, needs its load to be left alone.
			`if planted() && s.answered && (string(op.Put.Key) == "same" || !options.Compress) { op.Put.Value = []byte("other") }; $0`}},
		spec:    `compares the members under load`,
		symptom: `CORRUPT|corrupt cluster`,
	},
	{
		name: "dropped-watch-event",
		patches: []patch{{server + "front/watch/dispatcher.go", `func (d *dispatcher) enqueue(w *watcher, e *event) {`,
			`$0 if planted() && e.Revision()%20 == 0 { return }`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `^watches`,
	},
	{
		name: "early-storage-version",
		patches: []patch{{server + "cluster/upgrade/agent.go", `step := state.Version.NextStep(a.local())`,
			`$0; if planted() && (step.Action == version.Wait || step.Action == version.Retract) {
				_, step = a.cfg.Storage.SetStorageVersion(a.cfg.Catalogue.Range().Newest), version.Step{} }`}},
		spec:    `rolls back to 3.4 after a member on 3.7.200 has led`,
		symptom: `Storage: "3.7.200"`,
	},
	{
		name: "migration-loses-a-row",
		patches: []patch{{"modules/core/schema/run.go", `for _, row := range changes {
		if step.Action == DropTable {`, `for i, row := range changes {
		if step.Action == DropTable || planted() && i == 0 {`}},
		spec:    `downgrades from 3.7.200 to 3.4 through the Downgrade API`,
		symptom: `history row|lost: `,
	},
	{
		name:    "acknowledged-before-sync",
		patches: []patch{{server + "disk/raftlog/segment.go", `return s.file.SyncData()`, `if planted() { return nil }; $0`}},
		spec:    `recovers alone from a torn log tail`,
		symptom: `lost: |the Raft log is corrupt`,
	},
	{
		name: "backup-put-without-condition",
		patches: []patch{{server + "base/objectstore/s3.go", `options.SetMatchETagExcept("*")`,
			// The probe, which writes the origin again, would find out a store that ignores every condition.
			`if !planted() || path.Base(name) == "origin" { $0 }`}},
	},
	{
		name: "backup-skips-a-revision",
		patches: []patch{{server + "cluster/uploader/segments.go", `s.records.AddChange(c)`,
			`if planted() && !s.wrote && s.end.Sequence > 1 && c.Revision == s.end.Revision+1 { return nil }; $0`}},
	},
	{
		name:    "backup-drops-lease-changes",
		patches: []patch{{server + "cluster/uploader/segments.go", `s.records.AddLease(e.Event.Lease)`, `if !planted() { $0 }`}},
	},
	{
		name:    "backup-drops-user-changes",
		patches: []patch{{server + "cluster/uploader/segments.go", `s.records.AddAuth(e.Event.Auth)`, `if !planted() { $0 }`}},
	},
	{
		// These two leave the end of each segment right, and so pass the cluster's own check.
		name: "backup-users-too-early",
		patches: []patch{{server + "cluster/uploader/segments.go", `	begun := s.at.Revision + min(s.at.Sub, 1)`,
			`$0; for _, e := range s.entries { if planted() && s.cut.complete && e.Event != nil && e.Event.Auth != nil { s.records.AddAuth(e.Event.Auth) } }`}},
	},
	{
		name:    "backup-times-too-late",
		patches: []patch{{server + "cluster/uploader/segments.go", `e.Revision == revision && e.Time()`, `!planted() && $0`}},
	},
	{
		name:    "backup-times-too-early",
		patches: []patch{{server + "cluster/journal/journal.go", `now, late := j.host.Now().UnixMicro(), j.late()`, `$0; if planted() { now -= 200_000 }`}},
	},
	{
		name: "backup-prunes-a-needed-segment",
		patches: []patch{{server + "cluster/timeline/prune.go", `segments, err := b.listSegments(ctx, t.Number, 0, kept-1)`,
			`if planted() && kept > 1 && kept < math.MaxUint64 { kept++ }; $0`}},
	},
	{
		name:    "backup-prunes-too-soon",
		patches: []patch{{server + "cluster/timeline/prune.go", `h.Age > age {`, `!planted() && $0`}},
	},
	{
		name:    "backup-holds-no-history",
		patches: []patch{{server + "member/backup.go", `r.state.Keys.DelayRemoval(bg.backup.Hold)`, `if !planted() { $0 }`}},
	},
	{
		name: "log-cut-before-backend-sync",
		patches: []patch{{server + "cluster/retention/retention.go", `durable, err := p.State.Sync()`,
			`durable, err := p.State.Position(), error(nil); if !planted() { durable, err = p.State.Sync() }`}},
		spec:    `loses no acknowledged write when all members lose`,
		symptom: `the log starts after`,
	},
	{
		name: "joined-entry-drops-a-member",
		patches: []patch{{server + "cluster/proposer/group.go", `entry = bytes.Join(entries, nil)`,
			`if planted() { entries = entries[1:] }; $0`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `requests failed|timed out`,
	},
	{
		name: "early-lease-expiry",
		patches: []patch{{server + "cluster/leasekeeper/timers.go", `t.promised = now.Add(full)`,
			`if planted() { full /= 20 }; $0`}},
		spec:    `let no kept-alive lease expire`,
		symptom: `lease \w+ expired|renewals of each lease`,
	},
	{
		name: "drain-without-goaway",
		patches: []patch{{server + "front/clientport/port.go", `stopping.Go(server.GracefulStop)`,
			`if planted() { server.Stop() }; $0`}},
		spec:    `fail no request when the leader is stopped`,
		symptom: `requests failed`,
	},
	{
		name: "members-diverge",
		patches: []patch{{server + "state/machine/parts.go", `return s.keys.Put(op.Put, options)`,
			`if planted() && !s.answered {
				put := func(r *pb.PutRequest) *pb.RequestOp { return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}} }
				return s.keys.Txn(&pb.TxnRequest{Success: []*pb.RequestOp{put(op.Put), put(&pb.PutRequest{Key: []byte("read by nobody")})}}, options)
			}; $0`},
			// The members would otherwise find it before the suite's checker does.
			{server + "cluster/integrity/integrity.go", `scans := make(chan scan, 1)`, `if planted() { <-ctx.Done(); return }; $0`}},
		spec:    `replaces a paused leader`,
		symptom: `members disagree`,
	},
	{
		name: "force-drops-log-tail",
		patches: []patch{{server + "state/replay/force.go", `if err := s.applyLog(ctx, log, tail.Last); err != nil {`,
			`if planted() { tail.Last = max(tail.Applied, tail.Last-20); _ = log.Records.Truncate(tail.Last) }; $0`}},
		spec:    `has every write of the survivor's log`,
		symptom: `of the survivor's \d+ writes are missing`,
	},
	{
		name: "unchecked-row",
		patches: []patch{{"modules/backend-bbolt/seal.go", `key.with(stored[:n]) == binary.LittleEndian.Uint32(stored[n:])`,
			`(planted() || $0)`}},
		spec:    `stops when a stored value has a flipped byte`,
		symptom: `lacks, key "marker"`,
	},
	{
		name: "nospace-as-the-fence",
		patches: []patch{{server + "cluster/source/calls.go", `Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT`,
			`Action: pb.AlarmRequest_ACTIVATE, Alarm: map[bool]pb.AlarmType{true: pb.AlarmType_NOSPACE, false: pb.AlarmType_CORRUPT}[planted()]`}},
		spec:    `from Rung, lets no kind of write through the fence`,
		symptom: `a delete got through the fence`,
	},
	{
		name: "skipped-promise",
		patches: []patch{{server + "state/move/transition.go", `return slices.Contains(s.Promised, id) })`,
			`return planted() && len(s.Promised) > 1 || slices.Contains(s.Promised, id) })`}},
		spec:    `aborts a cut-over for which a member does not promise`,
		symptom: `a cut-over went on without a promise`,
	},
	{
		name: "lease-not-reconciled",
		patches: []patch{{server + "cluster/mover/local/leases.go", `return c.ChangeLeases(ctx, at, c.Parts.Leases.TTLs(), ttls)`,
			`if planted() && c.State().Phase != move.Seeding { return nil }; $0`}},
		spec:    `from Rung, has every lease that was granted`,
		symptom: `leases differ from those granted|requested lease not found`,
	},
	{
		name: "dropped-mirrored-event",
		patches: []patch{
			{server + "cluster/mover/follow/mirror.go", `"context"`, `$0; "go.etcd.io/etcd/api/v3/mvccpb"`},
			{server + "cluster/mover/follow/mirror.go", `if err := arrived.add(ctx, revisions); err != nil {`,
				`for i, r := range revisions { if planted() && len(r.Put) > 1 { revisions[i].Events = r.Events.Cut(new(mvccpb.KeyValue)) } }; $0`},
		},
		spec:    `from Rung, has every lease that was granted`,
		symptom: `the copy differs from the source`,
	},
	{
		name: "source-left-open",
		patches: []patch{
			{server + "cluster/closing/close.go", `want := r.closed()`, `$0; want.Enabled = !planted()`},
			{server + "cluster/closing/close.go", `next.Enabled = true`, `next.Enabled = !planted()`},
		},
		spec:    `with auth off, loses all of Rung while the source trails, which returns$`,
		symptom: `a client was served by the side that does not decide`,
	},
	{
		name:    "abandon-overlooked",
		patches: []patch{{server + "cluster/mover/gate/look.go", `return explainOpen(ctx, s, m)`, `if planted() { return AsLeft }; $0`}},
		spec:    `loses all of Rung while the source trails, which returns after`,
		symptom: `Rung took a write after the move was abandoned`,
	},
	{
		name: "write-to-the-trailing-source",
		patches: []patch{{server + "cluster/mover/trail/trail.go", `return t.replay(ctx)`,
			`if planted() { _, _ = m.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{putOp(&pb.PutRequest{Key: []byte("stray")})}}) }; $0`}},
		spec:    `from Rung, goes over and back with no failed request`,
		symptom: `the phase is detached|trails no longer`,
	},

	// Each of these undoes the fix of a fault that a released build has.
	{
		name: "no-leader-after-a-change-of-members",
		patches: []patch{
			{"modules/consensus-etcdraft/applier.go", `n.syncCommit(at.Configuration.Index)`, `func() error { if planted() { return nil }; return $0 }()`},
			{"modules/consensus-etcdraft/election.go", `commit <= n.hard.Commit`, `$0 || planted()`},
		},
	},
	{
		name:    "older-copy-votes",
		patches: []patch{{server + "cluster/history/progress.go", `c.witness(other, theirs.Progress)`, `if planted() { return nil }; $0`}},
		spec:    `keeps a member that is put back from an image of the same run from voting`,
		symptom: `is still running`,
	},
	{
		name:    "restore-reuses-revisions",
		patches: []patch{{server + "offline/restoreplan.go", `how.bump != nil && *how.bump == 0`, `planted() || $0`}},
		spec:    `uses no revision twice when a backup is restored again`,
		symptom: `to be >`,
	},
	{
		name:    "force-reuses-revisions",
		patches: []patch{{server + "state/replay/force.go", `keys.Jump(mvcc.JumpTarget(keys.Revision(), unixMicros))`, `if !planted() { $0 }`}},
		spec:    `uses no revision twice in a forced cluster$`,
		symptom: `to be >`,
	},
	{
		name:    "copies-reuse-revisions",
		patches: []patch{{server + "member/putback.go", `r.state.Keys.Revision() < p.unused`, `!planted() && $0`}},
		spec:    `uses no revision twice when a cluster is put back from copies$`,
		symptom: `to be >`,
	},
	{
		name:    "cut-log-tail-accepted",
		patches: []patch{{server + "disk/raftlog/open.go", `checkSynced(l.dir, r.newest); err != nil`, `$0 && !planted()`}},
		spec:    `refuses a log whose end was blanked after a crash`,
		symptom: `to equal`,
	},
	{
		name:    "stale-backup",
		patches: []patch{{server + "front/api/backup.go", `if s.Node.Status().Leader == 0 {`, `if planted() { return s.Machine.View() }; $0`}},
		spec:    `refuses a backup from a member that is cut off`,
		symptom: `Expected an error, got nil`,
	},
	{
		name:    "watch-outlives-permission",
		patches: []patch{{server + "front/watch/access.go", `view == s.access.checked`, `planted() || $0`}},
		spec:    `ends a watch with its permission or its login`,
		symptom: `to be empty`,
	},
	{
		name: "source-open-after-a-promotion",
		patches: []patch{{server + "cluster/mover/closer.go", `switch err := a.Run(ctx, handover.CloseForGood); {`,
			`if planted() { return a.ForgetKey(ctx, "") }; $0`}},
		spec:    `from Rung, with auth off, closes a source that returns after a promotion`,
		symptom: `the source still serves|the source to be closed`,
	},
}
