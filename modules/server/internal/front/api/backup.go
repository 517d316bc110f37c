package api

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

// electionsAwaited is how many election timeouts a backup waits for a leader.
const electionsAwaited = 3

// backupView returns a state with every write that was acknowledged before the
// call. Without a quorum, it returns one with every write in this member's log.
func (s *Maintenance) backupView(ctx context.Context) (backend.View, error) {
	waiting := ctx
	if s.Node.Status().Leader == 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, electionsAwaited*s.Election)
		defer cancel()
	}
	behind := s.Barrier(waiting)
	if behind != nil && s.Node.Status().Leader != 0 {
		// The cluster goes on without this member, and has writes that its log lacks.
		return nil, s.incomplete(behind)
	}
	if behind == nil {
		return s.Machine.View()
	}
	if !s.Backups.replaying.TryAcquire(1) {
		if err := s.Backups.replaying.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		s.Backups.replaying.Release(1)
		return s.backupView(ctx) // there may be a leader by now
	}
	replayed := replayedView{replaying: s.Backups.replaying}
	var err error
	if replayed.stored, err = s.Machine.View(); err != nil {
		s.Backups.replaying.Release(1)
		return nil, err
	}
	if replayed.Reader, err = s.applyLog(ctx, replayed.stored); err != nil {
		return nil, s.incomplete(errors.Join(err, replayed.Close()))
	}
	return replayed, nil
}

// applyLog applies the rest of the log in memory, while the node goes on using it.
func (s *Maintenance) applyLog(ctx context.Context, stored backend.View) (backend.View, error) {
	last := s.Log.Bounds().Last
	term, err := s.Log.Term(last)
	if err != nil {
		return nil, err
	}
	whole, tail, err := replay.InMemory(ctx, s.Release, replay.Log{Dir: s.Dir, Records: s.Log}, stored)
	if err != nil {
		return nil, err
	}
	// While the last entry stands, so do all before it.
	if now, err := s.Log.Term(last); err != nil || now != term || tail.Last != last {
		return nil, errors.New("a leader changed its log meanwhile")
	}
	// The guard knows only the applied state, which cannot permit a later one.
	later, err := auth.Export(whole)
	if known := s.State.Auth.View(); err == nil && later.Enabled && (!known.Enabled() || known.Revision() != later.Revision) {
		err = errors.New("it cannot check your permission against the changes to auth in its log")
	}
	return whole, err
}

// incomplete is not Unavailable, which etcd's client would retry without a word.
func (s *Maintenance) incomplete(cause error) error {
	return status.Errorf(codes.FailedPrecondition, "rung: this member is not confirmed by a quorum, and its backup could lack acknowledged writes (%s). "+
		"Try another member, or stop this one and run `rung snapshot save --data-dir %s FILE`", status.Convert(cause).Message(), s.Dir.Path())
}

// replayedView is a view that reads another, and closes it.
type replayedView struct {
	backend.Reader
	stored    backend.View
	replaying *semaphore.Weighted
}

func (v replayedView) Close() error {
	defer v.replaying.Release(1)
	return v.stored.Close()
}
