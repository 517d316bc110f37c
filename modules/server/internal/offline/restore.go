package offline

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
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

// urlFlags are for a continuous backup alone.
var urlFlags = []string{"backup-key-file", "backup-unencrypted", "timeline", "to-revision", "to-time", "to-file"}

type restoreFlags struct {
	member                  []string
	skipHash, markCompacted bool
	// bump is nil unless the flag is given.
	bump   *uint64
	walDir string

	key    keyFlags
	target timeline.Target
	toFile string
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
	flags.Func("bump-revision", "Raise the revision by exactly `N`, which needs --mark-compacted, or with 0 keep the backup's revisions. "+
		"Default: skip past all that clients can have seen.", func(value string) error {
		n, err := strconv.ParseUint(value, 0, 64)
		f.bump = &n
		return errors.Unwrap(err)
	})
	flags.BoolVar(&f.markCompacted, "mark-compacted", false, "Compact at the bumped revision, so that watchers start afresh. Needs --bump-revision.")
	flags.StringVar(&f.walDir, "wal-dir", "", "A directory for the Raft log, `DIR`, which must hold no other.")
	flags.Uint64("initial-memory-map-size", 0, "Ignored: the backup is not mapped into memory, whatever its `SIZE`.")
	f.key.define(flags)
	defineTarget(flags, &f.target)
	flags.StringVar(&f.toFile, "to-file", "", "Write a point of a continuous backup as etcd's snapshot `FILE`, and make no data directory.")
	return func(ctx context.Context, env Env, operands []string) error {
		if err := f.checkKind(flags, operands[0]); err != nil {
			return err
		}
		return f.run(ctx, env, operands[0])
	}
}

// checkKind refuses the flags that are for another kind of backup, or of result.
func (f restoreFlags) checkKind(flags *flag.FlagSet, from string) (err error) {
	if err := refuseDirectory(from); err != nil {
		return err
	}
	flags.Visit(func(given *flag.Flag) {
		switch name, forURL := given.Name, slices.Contains(urlFlags, given.Name); {
		case forURL && !objectstore.IsURL(from):
			err = usagef("--%s is for a continuous backup, whose URL begins with file:/// or s3://. A snapshot file is restored whole", name)
		case name == "skip-hash-check" && f.skipHash && objectstore.IsURL(from):
			err = usagef("--skip-hash-check is for a snapshot file. A continuous backup is always checked")
		case name == "to-file" && f.toFile == "":
			err = usagef("--to-file is empty; name the file to write")
		case !forURL && name != "backend" && f.toFile != "":
			err = usagef("--to-file makes no data directory, so give --%s when you restore that file", name)
		}
	})
	if err == nil && f.target.Revision != 0 && !f.target.Time.IsZero() {
		return usagef("give either --to-revision or --to-time")
	}
	return err
}

func (f restoreFlags) run(ctx context.Context, env Env, from string) (err error) {
	if (f.bump != nil && *f.bump > 0) != f.markCompacted {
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
	how := restoration{token: cfg.InitialClusterToken, name: cfg.Name, bump: f.bump}
	for _, m := range cfg.InitialCluster {
		how.founders = append(how.founders, membership.Founder{Name: m.Name, PeerURLs: m.PeerURLs.Strings()})
	}
	if err := how.chooseEngines(env, backend.Name(cfg.Backend), consensus.Name(cfg.Consensus)); err != nil {
		return err
	}
	if f.toFile != "" {
		return f.writeFile(ctx, env, how.driver, from)
	}

	dir, err := datadir.OpenNew(env.Host.Files, cfg.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if err := dir.CheckWALDir(f.walDir); err != nil {
		return err
	}
	if !objectstore.IsURL(from) {
		return withBackup(ctx, from, f.skipHash, newMeter(env.Stderr, "Checking "+from), func(r *backup.Reader) error {
			return how.create(ctx, env, dir, f.walDir, r)
		})
	}
	return env.withContinuous(ctx, from, f.key, func(c continuous) error {
		if err := checkOutside(dir.Path(), dir.Path(), c.url.Dir(), unencryptedInside); err != nil {
			return err
		}
		p, err := c.find(ctx, env.Stdout, f.target)
		same := ""
		if err == nil && len(how.founders) > 1 {
			p, same, err = c.fix(ctx, p, f.target)
		}
		if err == nil {
			err = how.create(ctx, env, dir, f.walDir, p)
		}
		if err == nil && same != "" {
			printf(env.Stdout, "Members with different data refuse each other, so restore the others with: %s\n", same)
		}
		return err
	})
}

// source is a snapshot file, or a point of a continuous backup.
type source interface {
	HasGaps() bool
	Restore(context.Context, backend.Backend, backup.Revisions, backup.Progress) (mvcc.Summary, error)
	// Digest tells different contents apart, once they have been restored.
	Digest() [sha256.Size]byte
}

// create makes the member in a new directory.
func (how restoration) create(ctx context.Context, env Env, dir *datadir.Dir, walDir string, from source) error {
	made, err := how.fill(ctx, env, dir, from)
	if err != nil {
		return err
	}
	if err := dir.Create(made.stamp, made.generation); err != nil {
		return err
	}
	if _, err := dir.MoveLog(walDir); err != nil {
		return fmt.Errorf("the data is restored, with its log in the data directory: %w", err)
	}
	printf(env.Stdout, "%s\n", made.describe(dir, how.name))
	return nil
}

// restoration is what a member of a new cluster is made with, besides the backup.
type restoration struct {
	driver      backend.Driver
	module      consensus.Name
	token, name string
	founders    []membership.Founder
	// bump is nil unless the operator has chosen the revision.
	bump *uint64
}

func (how *restoration) chooseEngines(env Env, store backend.Name, raft consensus.Name) (err error) {
	if how.driver, err = env.Engines.Backend(store); err != nil {
		return err
	}
	module, err := env.Engines.Module(raft)
	if err == nil {
		how.module = module.Name()
	}
	return err
}

// restored is a generation that awaits [datadir.Dir.Create].
type restored struct {
	stamp      datadir.Stamp
	generation datadir.Generation
	store      mvcc.Summary
	plan       *restorePlan
}

func (how restoration) fill(ctx context.Context, env Env, dir *datadir.Dir, r source) (made restored, err error) {
	plan := how.plan(env, r)
	made.plan = plan
	made.stamp = datadir.Stamp{Storage: cmp.Or(plan.version, env.Release.Range().Oldest), Backend: how.driver.Name(), Consensus: how.module}
	made.generation, err = fillGeneration(dir, how.driver, func(be backend.Backend) (err error) {
		meter := newMeter(env.Stderr, "Restoring")
		if made.store, err = r.Restore(ctx, be, plan.revisions, meter.advance); meter.end(err) != nil {
			return err
		}
		// With the content in the token, the cluster gets IDs of its own. So
		// members that hold different data refuse each other.
		token := fmt.Sprintf("%s\x00%x+%s", how.token, r.Digest(), plan.id())
		return storage.Write(be, func(b backend.Batch) (err error) {
			made.stamp.ClusterID, made.stamp.MemberID, err = found(b, token, how.name, how.founders)
			if err != nil || plan.version.IsZero() {
				return err
			}
			return membership.ResetVersion(b, plan.version, 0)
		})
	})
	return made, err
}

func (r restored) describe(dir *datadir.Dir, name string) string {
	return fmt.Sprintf("Restored %d keys at revision %d into %s: member %s (%s) of cluster %x, on %s and %s.\n%s",
		r.store.Keys, r.store.Revision, dir.Path(), printable(name), r.stamp.MemberID, r.stamp.ClusterID, r.stamp.Backend, r.stamp.Consensus,
		r.plan.describe(r.store))
}

// found writes the members and the position of a new cluster.
func found(b backend.Batch, token, self string, founders []membership.Founder) (cluster uint64, member consensus.ID, err error) {
	state, err := membership.Found(b, token, founders)
	if err != nil {
		return 0, 0, err
	}
	me, _ := state.Named(self)
	return state.ClusterID, me.ID, machine.Found(b, state.Voters())
}
