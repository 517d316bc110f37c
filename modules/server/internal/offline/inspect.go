package offline

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// report has the sides that a directory has: both, while etcd is being replaced in place.
type report struct {
	*inspection
	Etcd *etcdSummary `json:"etcd,omitempty"`
}

func (r report) lines() (lines []string) {
	if r.Etcd != nil {
		lines = r.Etcd.lines()
	}
	if r.inspection == nil {
		return append(lines, "Rung's copy:\tnone")
	}
	return append(lines, r.inspection.lines()...)
}

// inspection is what inspect found of Rung's. Any binary can read the stamp, even while
// a server runs; State and Log are nil if the rest could not be read.
type inspection struct {
	Storage     version.Version `json:"storage_version"`
	Backend     backend.Name    `json:"backend"`
	Consensus   consensus.Name  `json:"consensus"`
	ClusterID   string          `json:"cluster_id"`
	MemberID    string          `json:"member_id"`
	Mark        datadir.Mark    `json:"mark"`
	MigratingTo version.Version `json:"migrating_to,omitzero"`
	State       *stateSummary   `json:"state,omitempty"`
	Log         *logSummary     `json:"log,omitempty"`
	// Checked says that every row and every log entry was read, and is intact.
	Checked bool `json:"checked"`
	// Superseded says that a server refuses the directory, for the cluster knows of other data.
	Superseded bool `json:"superseded,omitempty"`

	// refusal is why a server would not start on the directory's history.
	refusal error
}

type stateSummary struct {
	Name            string          `json:"name"`
	Members         int             `json:"members"`
	Cluster         version.Version `json:"cluster_version"`
	Held            bool            `json:"held"`
	Downgrading     bool            `json:"downgrading"`
	RaisingTo       version.Version `json:"raising_to,omitzero"`
	Applied         consensus.Index `json:"applied_index"`
	Term            consensus.Term  `json:"applied_term"`
	Revision        int64           `json:"revision"`
	CompactRevision int64           `json:"compact_revision"`
	Keys            int64           `json:"keys"`
	Size            int64           `json:"size"`
}

func defineInspect(flags *flag.FlagSet) action {
	path := flags.String("data-dir", "", "The member's data directory, `DIR`.")
	walDir := flags.String("wal-dir", "", walDirUsage)
	quick := flags.Bool("quick", false, "Do not read every row in search of damage.")
	as := defineFormat(flags, simpleFormat, jsonFormat)
	return func(ctx context.Context, env Env, _ []string) error {
		if *path == "" {
			return usagef("--data-dir is required")
		}
		var r report
		var errEtcd, errRung error
		etcd := etcddir.Dir{Path: *path, WALDir: *walDir}
		r.Etcd, errEtcd = inspectEtcd(etcd)
		if !etcd.Exists() || datadir.HasCopy(*path) {
			r.inspection, errRung = inspectRung(ctx, env, *path, *walDir, *quick)
		}
		switch err := errors.Join(errRung, errEtcd); {
		case r == report{}:
			return err
		case *as == jsonFormat:
			return errors.Join(printJSON(env.Stdout, r), err)
		default:
			return errors.Join(printColumns(env.Stdout, r.lines()...), err)
		}
	}
}

// inspectRung returns nil if not even the stamp can be read.
func inspectRung(ctx context.Context, env Env, path, walDir string, quick bool) (*inspection, error) {
	stamp, err := datadir.ReadStamp(path)
	if err != nil {
		return nil, err
	}
	found := &inspection{
		Storage: stamp.Storage, Backend: stamp.Backend, Consensus: stamp.Consensus, Mark: stamp.Mark,
		ClusterID: fmt.Sprintf("%x", stamp.ClusterID), MemberID: stamp.MemberID.String(),
	}
	if err = found.lookInside(ctx, env, path, walDir, quick); err != nil {
		err = fmt.Errorf("the report is incomplete: %w", err)
	}
	if found.refusal != nil {
		err = errors.Join(err, fmt.Errorf("a server refuses this directory: %w", found.refusal))
	}
	return found, err
}

func (found *inspection) lookInside(ctx context.Context, env Env, path, walDir string, quick bool) (err error) {
	dir, err := env.openExisting(path, walDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	found.MigratingTo, _ = dir.Migrating()
	found.refusal = dir.CheckHistory()
	found.Superseded = errors.Is(found.refusal, datadir.ErrSuperseded)
	return env.withState(dir, func(s stopped) error {
		store, err := mvcc.ReadSummary(s.view)
		if err != nil {
			return err
		}
		self, _ := s.cluster.Member(dir.Stamp().MemberID)
		v := s.cluster.Version
		found.State = &stateSummary{
			Name: self.Name, Members: len(s.cluster.Members),
			Cluster: v.Cluster, Held: v.Held, Downgrading: v.Downgrading, RaisingTo: v.Raise.Target,
			Applied: s.applied.Index, Term: s.applied.Term,
			Revision: store.Revision, CompactRevision: max(store.CompactRevision, 0), Keys: store.Keys, Size: s.backend.Size().Allocated,
		}
		log, err := scanLog(ctx, env, dir, s, s.applied.Index)
		if err != nil {
			return err
		}
		if found.Log = &log; !quick {
			err = checkState(ctx, s.view)
			found.Checked = err == nil
		}
		return err
	})
}

func (found inspection) lines() (lines []string) {
	add := func(label, format string, args ...any) {
		lines = append(lines, label+":\t"+fmt.Sprintf(format, args...))
	}
	add("Storage version", "%s", found.Storage)
	if s := found.State; s != nil {
		add("Cluster version", "%s", s.describeVersion())
	}
	add("Backend", "%s", found.Backend)
	add("Consensus", "%s", found.Consensus)
	add("Cluster ID", "%s", found.ClusterID)
	add("Member ID", "%s", found.MemberID)
	add("Mark", "%s", found.Mark.Describe())
	if found.Superseded {
		add("Superseded", "yes: the cluster knows this member by other data")
	}
	if !found.MigratingTo.IsZero() {
		add("Unfinished migration", "to %s; repeat `rung migrate`", found.MigratingTo)
	}
	if s := found.State; s != nil {
		add("Name", "%s", printable(s.Name))
		add("Members", "%d", s.Members)
		add("Revision", "%d (compacted at %d)", s.Revision, s.CompactRevision)
		add("Keys", "%d", s.Keys)
		add("Backend size", "%s", size(s.Size))
		add("Applied index", "%d (term %d)", s.Applied, s.Term)
	}
	if l := found.Log; l != nil {
		add("Log entries", "%d, ending at index %d (term %d)", l.Last-l.Base, l.Last, l.LastTerm)
		add("Known to be committed", "through index %d", l.Committed)
		add("Oldest release that reads the log", "%s", l.Needs)
		add("Unapplied entries", "%d, readable from %s", l.Tail, l.TailNeeds)
		if l.Transition != 0 {
			add("Unapplied version transition", "entry %d", l.Transition)
		}
	}
	if found.Checked {
		add("Checked for damage", "yes: every row and log entry is intact")
	} else {
		add("Checked for damage", "no, or not to the end")
	}
	return lines
}

func (s stateSummary) describeVersion() string {
	text := cmp.Or(s.Cluster.String(), "not yet decided")
	if s.Held {
		text += ", held"
	}
	if s.Downgrading {
		text += ", downgrading"
	}
	if !s.RaisingTo.IsZero() {
		text += ", rising to " + s.RaisingTo.String()
	}
	return text
}
