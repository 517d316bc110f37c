package mover

import (
	"context"
	"errors"
	"fmt"
	"os"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// commandBytes of changes close a command.
const commandBytes = 1 << 20

// copy seeds the store if it has to, and otherwise mirrors the source.
func (l *leader) copy(ctx context.Context, s move.State) error {
	if l.state().Phase == move.None {
		return l.begin(ctx)
	}
	m, err := l.pick(ctx, s)
	if err != nil {
		return err
	}
	if err := l.checkContinuity(ctx, s, m); err != nil {
		return err
	}
	if s.Phase == move.Seeding {
		return l.seed(ctx, s, m)
	}
	err = l.mirror(ctx, s, m)
	if _, compacted := errors.AsType[source.Compacted](err); compacted || l.skipped(ctx, m, err) {
		l.cfg.Logger.Warn("the source has compacted past the copy, which has to be seeded again", "revision", l.revision(), "error", err)
		return l.beginSeeding(ctx, move.Stamp{Attempt: l.state().Attempt, Began: s.Began}, false)
	}
	return err
}

// skipped reports whether the mirror failed because the source has jumped over the
// copy's next revision, as a Rung does when it is promoted.
func (l *leader) skipped(ctx context.Context, m *source.Member, failure error) bool {
	if status.Code(failure) != codes.OutOfRange {
		return false
	}
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	_, err := m.KV.Range(ctx, &pb.RangeRequest{Key: everyKey, CountOnly: true, Revision: l.revision() + 1})
	return errors.Is(err, rpctypes.ErrGRPCCompacted)
}

func (l *leader) begin(ctx context.Context) error {
	// A new cluster rises to its version within moments.
	rising, cancel := l.bounded(ctx)
	defer cancel()
	if l.Await(rising, func() bool { return l.cfg.State.Members.Enabled(release.Moves) }) != nil {
		needed, _ := release.All().Since(release.Moves)
		return fmt.Errorf("following needs cluster version %s, and the cluster is at %s; start every member on that release, and end any hold",
			needed, l.cfg.State.Members.ClusterVersion())
	}
	return l.beginSeeding(ctx, move.Stamp{}, false)
}

func (l *leader) beginSeeding(ctx context.Context, at move.Stamp, anySource bool) error {
	return l.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seed{Seed: anySource}})
}

// seed replaces the copy with a snapshot of the source. The former copy stays
// until the snapshot is here and its hash has been checked.
func (l *leader) seed(ctx context.Context, s move.State, m *source.Member) error {
	defer l.progress.Store(nil)
	identity, revision, err := l.checkSource(ctx, s, m)
	if err != nil {
		return err
	}
	l.note(copying, nil)

	// The watch comes first, so that a compaction during the seeding opens no gap.
	spooled, err := l.startSpool(ctx, m, revision+1)
	if err != nil {
		return err
	}
	defer spooled.close()
	err = l.withSnapshot(ctx, m, l.stage("downloading the snapshot"), func(snapshot *backup.Reader) error {
		// A new attempt voids the pieces of any earlier one that are still on their way.
		if err := l.beginSeeding(ctx, s.Stamp, false); err != nil {
			return err
		}
		s, _ = s.Seed(s.Stamp, false) // apply has just accepted it
		return l.store(ctx, s.Stamp, snapshot, identity)
	})
	if err != nil {
		return err
	}
	l.progress.Store(nil)
	l.cfg.Logger.Info("seeded the copy", "source", m.URL, "revision", l.revision())
	return spooled.drain(func(changes []*recordpb.MoveChange) error { return l.proposeChanges(ctx, s.Stamp, changes) })
}

// stage returns a function that shows the progress of one part of the seeding.
func (l *leader) stage(name string) backup.Progress {
	shown := int64(-1)
	return func(done, total int64) {
		if percent := 100 * done / max(total, 1); percent != shown {
			shown = percent
			l.progress.Store(new(fmt.Sprintf("%s, %d%% of %d MiB", name, percent, (total+1<<20-1)>>20)))
		}
	}
}

// scratchFile returns a file without a name, whose space is freed when it is
// closed or the process ends.
func (l *leader) scratchFile() (*os.File, error) {
	file, err := os.CreateTemp(l.cfg.Scratch, "move-*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (l *leader) withSnapshot(ctx context.Context, m *source.Member, progress backup.Progress, use func(*backup.Reader) error) error {
	file, err := l.scratchFile()
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	downloading, cancel := l.cfg.Source.WhileUsable(ctx, m)
	err = m.Download(downloading, file, progress)
	cancel()
	if err != nil {
		return fmt.Errorf("download a snapshot from %s: %s", m.URL, explain(err))
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	snapshot, err := backup.Open(ctx, file, info.Size(), backup.Options{})
	if err != nil {
		return fmt.Errorf("the snapshot from %s: %w", m.URL, err)
	}
	return use(snapshot)
}

// store sends a snapshot through the log. The users come before the keys, which
// are then never without their permissions.
func (l *leader) store(ctx context.Context, at move.Stamp, snapshot *backup.Reader, identity *recordpb.MoveSource) error {
	if err := l.clear(ctx, at); err != nil {
		return err
	}
	if err := l.storeAuth(ctx, at, snapshot); err != nil {
		return err
	}
	piece, size := new(recordpb.MovePiece), 0
	send := func() error {
		err := l.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Piece{Piece: piece}})
		failpoint.Reach("move-piece")
		piece, size = &recordpb.MovePiece{Number: piece.Number + 1}, 0
		return err
	}
	revision, compacted, err := snapshot.History(ctx, l.stage("storing the snapshot"), func(c mvcc.Change) error {
		if c.Deleted {
			c.KV.Version = 0
		}
		change := move.Change(c.Revision, uint32(c.Sub), c.KV)
		if piece.Changes, size = append(piece.Changes, change), size+proto.Size(change); size < commandBytes {
			return nil
		}
		return send()
	})
	if err != nil {
		return err
	}
	if err := send(); err != nil {
		return err
	}

	ttls := map[int64]int64{}
	err = snapshot.Leases(ctx, func(r lease.Record) error {
		ttls[r.ID] = max(r.TTL, 1)
		return nil
	})
	if err != nil {
		return err
	}
	if err := l.storeLeases(ctx, at, ttls); err != nil {
		return err
	}
	return l.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seeded{
		Seeded: &recordpb.MoveSeeded{Pieces: piece.Number, Revision: revision, Compacted: compacted, Source: identity},
	}})
}

// clear removes the former copy, in batches that are small on every member.
func (l *leader) clear(ctx context.Context, at move.Stamp) error {
	l.progress.Store(new("removing the former copy"))
	for {
		result, err := l.cfg.Proposer.Propose(ctx, at.Command(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Clear{Clear: true}}))
		if more, _ := result.(*wrapperspb.BoolValue); err != nil || !more.GetValue() {
			return err
		}
	}
}
