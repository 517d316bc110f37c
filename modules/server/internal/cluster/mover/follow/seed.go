package follow

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// SeedSource is a member of the source.
type SeedSource interface {
	verify.Watcher
	Downloader
}

// Seeder replaces the copy with a snapshot of the source, one seeding at a time.
type Seeder struct {
	Local   *local.Cluster
	Scratch Scratch

	progress atomic.Pointer[string]
}

// Progress says how far the seeding is, if there is one.
func (sd *Seeder) Progress() string {
	if text := sd.progress.Load(); text != nil {
		return *text
	}
	return ""
}

// Begin commits the start of a seeding. See [move.State.Seed].
func Begin(ctx context.Context, c *local.Cluster, at move.Stamp, anySource bool) error {
	return c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seed{Seed: anySource}})
}

// Seed copies a source that has reached a position. The former copy stays until the
// snapshot is here and its hash has been checked. The requests to the source end with
// usable, and the storing only with ctx. It calls replacing once the former copy is gone.
func (sd *Seeder) Seed(ctx, usable context.Context, s move.State, m SeedSource, at source.Position, replacing func()) error {
	c := sd.Local
	defer sd.progress.Store(nil)

	// The watch comes first, so that a compaction during the seeding opens no gap.
	spooled, err := startSpool(usable, sd.Scratch, m, at.Revision+1, c.QuotaBytes)
	if err != nil {
		return err
	}
	defer spooled.close()
	err = sd.Scratch.WithSnapshot(ctx, whileUsable{usable, m}, sd.stage("downloading the snapshot"), func(snapshot *backup.Reader) error {
		// A new attempt voids the pieces of any earlier one that are still on their way.
		if err := Begin(ctx, c, s.Stamp, false); err != nil {
			return err
		}
		s, _ = s.Seed(s.Stamp, false) // apply has just accepted it
		if err := sd.clear(ctx, s.Stamp); err != nil {
			return err
		}
		replacing()
		return sd.store(ctx, s, snapshot, at)
	})
	if err != nil {
		return err
	}
	sd.progress.Store(nil)
	c.Logger.Info("seeded the copy", "revision", c.Revision())
	return spooled.drain(func(revisions []source.Revision) error { return proposeRevisions(ctx, c, s.Stamp, revisions, nil) })
}

type whileUsable struct {
	usable context.Context
	Downloader
}

func (w whileUsable) Download(_ context.Context, to io.Writer, progress func(done, total int64)) error {
	return w.Downloader.Download(w.usable, to, progress)
}

// stage returns a function that shows the progress of one part of the seeding.
func (sd *Seeder) stage(name string) backup.Progress {
	shown := int64(-1)
	return func(done, total int64) {
		if percent := 100 * done / max(total, 1); percent != shown {
			shown = percent
			sd.progress.Store(new(fmt.Sprintf("%s, %d%% of %d MiB", name, percent, (total+1<<20-1)>>20)))
		}
	}
}

// store sends a snapshot through the log. The users come before the keys, which
// are then never without their permissions.
func (sd *Seeder) store(ctx context.Context, s move.State, snapshot *backup.Reader, at source.Position) error {
	c := sd.Local
	listed, err := snapshot.Auth(ctx)
	if err != nil {
		return err
	}
	if err := users.Store(ctx, c, s.Stamp, listed, false); err != nil {
		return err
	}
	seeded, err := sd.storeHistory(ctx, s.Stamp, snapshot)
	if err != nil {
		return err
	}
	ttls := source.TTLs{}
	err = snapshot.Leases(ctx, func(r lease.Record) error {
		ttls[r.ID] = max(r.TTL, 1)
		return nil
	})
	if err != nil {
		return err
	}
	delete(ttls, closing.MarkID)
	if err := c.ReplaceLeases(ctx, s.Stamp, ttls); err != nil {
		return err
	}
	if s.Discarded > 0 && s.Source.ClusterID == 0 {
		// A watcher of the former copy must not resume in another history.
		seeded.Compacted = seeded.Revision
	}
	seeded.Source = &recordpb.MoveSource{ClusterId: at.ClusterID, Index: at.Index}
	return c.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seeded{Seeded: seeded}})
}

func (sd *Seeder) storeHistory(ctx context.Context, at move.Stamp, snapshot *backup.Reader) (*recordpb.MoveSeeded, error) {
	piece, size := new(recordpb.MovePiece), 0
	send := func() error {
		err := sd.Local.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Piece{Piece: piece}})
		failpoint.Reach("move-piece")
		piece, size = &recordpb.MovePiece{Number: piece.Number + 1}, 0
		return err
	}
	revision, compacted, err := snapshot.History(ctx, sd.stage("storing the snapshot"), func(c mvcc.Change) error {
		if c.Deleted {
			c.KV.Version = 0
		}
		change := move.Change(c.Revision, uint32(c.Sub), c.KV)
		if piece.Changes, size = append(piece.Changes, change), size+proto.Size(change); size < commandBytes {
			return nil
		}
		return send()
	})
	if err == nil {
		err = send()
	}
	return &recordpb.MoveSeeded{Pieces: piece.Number, Revision: revision, Compacted: compacted}, err
}

// clear removes the former copy, in batches that are small on every member.
func (sd *Seeder) clear(ctx context.Context, at move.Stamp) error {
	sd.progress.Store(new("removing the former copy"))
	for {
		result, err := sd.Local.Proposer.Propose(ctx, at.Command(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Clear{Clear: true}}))
		if more, _ := result.(*wrapperspb.BoolValue); err != nil || !more.GetValue() {
			return err
		}
	}
}
