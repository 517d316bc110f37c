package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// memberFlags mean what they mean to the server, which also checks them.
var memberFlags = map[string]string{
	"name":                        "This member's `NAME`. Default: default.",
	"data-dir":                    "The data directory to make, `DIR`, which must be missing or empty. Default: NAME.rung.",
	"initial-cluster":             "Every member of the new cluster, as `NAME=URL,...`. Default: this member alone.",
	"initial-cluster-token":       "A `TOKEN` that tells this cluster from others.",
	"initial-advertise-peer-urls": "This member's peer `URLS`. Default: http://localhost:2380.",
	"backend":                     "The backend's `NAME`.",
	"consensus":                   "The consensus module's `NAME`, which must be the same on every member.",
}

type restoreFlags struct {
	member                  []string
	skipHash, markCompacted bool
	bump                    uint64
	walDir                  string
}

func defineRestore(flags *flag.FlagSet) action {
	var f restoreFlags
	for name, usage := range memberFlags {
		flags.Func(name, usage, func(value string) error {
			f.member = append(f.member, "--"+name+"="+value)
			return nil
		})
	}
	flags.BoolVar(&f.skipHash, "skip-hash-check", false, skipHashUsage)
	flags.Uint64Var(&f.bump, "bump-revision", 0, "Raise the revision by `N`, past any that clients have seen. Needs --mark-compacted.")
	flags.BoolVar(&f.markCompacted, "mark-compacted", false, "Compact at the bumped revision, so that watchers start afresh. Needs --bump-revision.")
	flags.StringVar(&f.walDir, "wal-dir", "", "A directory for the Raft log, `DIR`, which must hold no other.")
	flags.Uint64("initial-memory-map-size", 0, "Ignored: the backup is not mapped into memory, whatever its `SIZE`.")
	return func(ctx context.Context, env Env, operands []string) error { return f.run(ctx, env, operands[0]) }
}

func (f restoreFlags) run(ctx context.Context, env Env, path string) (err error) {
	if (f.bump > 0) != f.markCompacted {
		return usagef("--bump-revision and --mark-compacted go together: without the compaction, watchers would miss the rollback")
	}
	invocation, err := config.Load(f.member, nil, env.Release.Has)
	cfg := invocation.Config
	if err == nil {
		err = cfg.CheckBootstrap()
	}
	if err != nil {
		return usageError{err}
	}
	driver, err := env.Engines.Backend(backend.Name(cfg.Backend))
	if err != nil {
		return err
	}
	module, err := env.Engines.Module(consensus.Name(cfg.Consensus))
	if err != nil {
		return err
	}
	// The rows are in the first release's form, and the cluster's first leader
	// decides its version, as in any new cluster.
	stamp := datadir.Stamp{Storage: env.Release.Range().Oldest, Backend: driver.Name(), Consensus: module.Name()}

	dir, err := datadir.OpenNew(cfg.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if err := dir.CheckWALDir(f.walDir); err != nil {
		return err
	}
	return withBackup(ctx, path, f.skipHash, newMeter(env.Stderr, "Checking "+path), func(r *backup.Reader) error {
		var store mvcc.Summary
		gen, err := fillGeneration(dir, driver, func(be backend.Backend) (err error) {
			meter := newMeter(env.Stderr, "Restoring")
			if store, err = r.Restore(ctx, be, f.bump, meter.advance); meter.end(err) != nil {
				return err
			}
			// With the content in the token, the cluster gets IDs of its own. So
			// members that hold different data refuse each other.
			token := fmt.Sprintf("%s\x00%x+%d", cfg.InitialClusterToken, r.Digest(), f.bump)
			return storage.Write(be, func(b backend.Batch) (err error) {
				stamp.ClusterID, stamp.MemberID, err = found(b, token, cfg.Name, cfg.InitialCluster)
				return err
			})
		})
		if err != nil {
			return err
		}
		if err := dir.Create(stamp, gen); err != nil {
			return err
		}
		if _, err := dir.MoveLog(f.walDir); err != nil {
			return fmt.Errorf("the data is restored, with its log in the data directory: %w", err)
		}
		printf(env.Stdout, "Restored %d keys at revision %d into %s: member %s (%s) of cluster %x, on %s and %s.\n",
			store.Keys, store.Revision, dir.Path(), printable(cfg.Name), stamp.MemberID, stamp.ClusterID, stamp.Backend, stamp.Consensus)
		return nil
	})
}

// found writes the members and the position of a new cluster.
func found(b backend.Batch, token, self string, members []config.Member) (cluster uint64, member consensus.ID, err error) {
	founders := make([]membership.Founder, len(members))
	for i, m := range members {
		founders[i] = membership.Founder{Name: m.Name, PeerURLs: m.PeerURLs.Strings()}
	}
	state, err := membership.Found(b, token, founders)
	if err != nil {
		return 0, 0, err
	}
	me, _ := state.Named(self)
	return state.ClusterID, me.ID, machine.Found(b, state.Voters())
}
