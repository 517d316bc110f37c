package forward

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Ready is a client's linearizable read, for the probes.
func (f *Front) Ready(ctx context.Context) error {
	if err := f.gate.Admit(ctx); err != nil {
		return err
	}
	return f.Wait(ctx)
}

// Wait returns once the local state holds every write that was acknowledged before
// the call, by either side.
func (f *Front) Wait(ctx context.Context) error {
	if !f.local.State().Phase.Active() {
		return f.local.Barrier(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, f.local.RequestTimeout)
	defer cancel()
	pauses := wake.Backoff(firstPause, longestPause)
	for {
		if err := f.local.Barrier(bounded); err != nil {
			return forClient(ctx, err)
		}
		s := f.local.State()
		if !s.Phase.Mirrors() {
			return gate.Stopped(s)
		}
		// Another phase, or another member of the source, may end a failure.
		err := f.unlessRefused(f.catchUp(bounded, s))
		if err == nil || !passing(err) && s.Continues(f.local.State()) || wake.Sleep(bounded, pauses.NextBackOff()) != nil {
			return forClient(ctx, err)
		}
	}
}

func (f *Front) catchUp(ctx context.Context, s move.State) error {
	copied := f.local.Revision()
	// Other readers wait for this request, so it does not end with its client.
	header, err := f.headers.Do(ctx, func() (*pb.ResponseHeader, error) {
		ctx := context.WithoutCancel(ctx)
		m, err := f.gate.Source(ctx, f.local.State())
		if err != nil {
			return nil, err
		}
		ctx, cancel := f.source.WhileUsable(ctx, m)
		defer cancel()
		header, err := m.Header(ctx)
		if err == nil && !f.gate.SameHistory() {
			return nil, errNoAnswer
		}
		return header, err
	})
	switch {
	case err != nil:
		return err
	case !continues(s, copied, header):
		return errOtherHistory
	default:
		return f.awaitCopy(ctx, s, header.Revision)
	}
}
