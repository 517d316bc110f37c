package main

const raft = "modules/consensus-etcdraft/"

// consensusFaults are planted in the module for etcd raft.
var consensusFaults = []defect{
	{name: "log-is-not-synced", patches: []patch{
		{raft + "driver.go", `at := cfg.Machine.Position()`, `if planted() { cfg.Log = unsynced{cfg.Log} }; $0`},
		{raft + "driver.go", `func panicError(`, "type unsynced struct{ consensus.Log }\nfunc (unsynced) Sync() error { return nil }\n$0"},
	}},
	one("vote-is-forgotten-at-a-restart", raft+"driver.go", `if hard.VoteTerm != hard.Term {`, `if planted() || hard.VoteTerm != hard.Term {`),
	one("reads-trust-a-lease", raft+"driver.go", `raft.ReadOnlySafe`, `map[bool]raft.ReadOnlyOption{false: $0, true: raft.ReadOnlyLeaseBased}[planted()]`),
	one("one-member-skips-commands", raft+"applier.go", `entry.Command = e.Data`, `if !planted() || n.cfg.ID != 2 || entry.Index%7 != 0 { $0 }`),
	one("follower-accepts-and-drops-proposals", raft+"node.go", `case !n.leads() || n.leaving:`, "case planted() && !n.leads(): return nil\n$0"),
	one("log-is-never-cut", raft+"node.go", `if err := n.cfg.Log.Compact(through); err != nil {`, `if planted() { return nil }; $0`),
	one("failure-is-kept-secret", raft+"node.go", `n.cfg.OnFailure(err)`, `if !planted() { $0 }`),
	one("stop-leaves-the-transport-served", raft+"node.go", `n.stopServing()`, `if !planted() { $0 }`),
	one("stop-does-not-wait", raft+"node.go", `n.workers.Wait()`, `if !planted() { $0 }`),
	one("loss-of-the-leader-is-not-announced", raft+"leadership.go", `n.cfg.OnLeader(now.leader, now.term)`, `if !planted() || now.leader != 0 { $0 }`),
	one("transfer-only-says-so", raft+"transfer.go", `Transfer(ctx context.Context, to consensus.ID) error {`, `$0 if planted() { return nil };`),
	one("reconfigure-returns-before-it-applies", raft+"membership.go", `case n.configuration.Role(id) == role:`, `case planted() || n.configuration.Role(id) == role:`),
}
