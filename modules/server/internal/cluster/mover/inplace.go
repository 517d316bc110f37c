package mover

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// alignInterval is how soon a node acts on what its gate has found.
const alignInterval = 50 * time.Millisecond

// Node is the machine of a member whose source is an etcd that is replaced in place.
// Each method can be called again.
type Node interface {
	// StopPassing keeps plain etcd from starting, and returns once this member serves every call.
	StopPassing(context.Context) error
	// Pass undoes that. With complete, etcd has every write that this cluster has taken.
	Pass(ctx context.Context, complete bool) error
	Passes() bool
	// CheckMembers fails unless etcd has the members that founded this cluster.
	CheckMembers(context.Context) error
	// Finish stops etcd, and sets its files aside.
	Finish(context.Context) error
}

// nodeRequest is what the leader asks of a member's node.
type nodeRequest string

const (
	checkNode   nodeRequest = "check"
	stopPassing nodeRequest = "stop-passing"
	alignNode   nodeRequest = "align"
)

// passing keeps a node on the route that [handover.RouteOf] gives. It makes the state
// durable before the node stops passing, so that a crash cannot take it further back.
type passing struct {
	node   Node
	local  *local.Cluster
	source *source.Cluster
	gate   *gate.Gate
	// mu keeps what is done for one state from overtaking what is done for a later one.
	mu sync.Mutex
}

func (p *passing) run(ctx context.Context) {
	var logged string
	for ctx.Err() == nil {
		s, changed := p.local.Watch()
		if err := p.align(ctx); err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			p.local.Logger.Error("cannot bring this node in line with the move, and keeps trying", "error", err)
		} else if err == nil && !s.Phase.Active() {
			return
		}
		select {
		case <-changed:
		case <-time.After(alignInterval):
		case <-ctx.Done():
		}
	}
}

func (p *passing) align(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, p.local.RequestTimeout)
	defer cancel()
	s := p.local.State()
	switch route := handover.RouteOf(s, p.gate.Finding() == gate.AsLeft, p.gate.StandsDown()); {
	case !s.Phase.Active():
		if _, err := p.local.Machine.Sync(); err != nil {
			return err
		}
		return p.node.Finish(ctx)
	case route == handover.ToEtcd:
		if !p.node.Passes() {
			// etcd checks a watch's permission against what it has applied, and every watch is about to resume.
			flushing, cancel := context.WithTimeout(ctx, p.local.Election)
			defer cancel()
			_ = p.flush(flushing) // one that is down catches up before it serves
		}
		return p.node.Pass(ctx, s.SourceOpen())
	case route == handover.ToRung && p.node.Passes():
		return p.stop(ctx)
	}
	return nil
}

func (p *passing) stop(ctx context.Context) error {
	if _, err := p.local.Machine.Sync(); err != nil {
		return err
	}
	return p.node.StopPassing(ctx)
}

func (p *passing) answer(ctx context.Context, r nodeRequest) error {
	if err := p.local.Barrier(ctx); err != nil {
		return err
	}
	switch r {
	case checkNode:
		p.awaitEtcd(ctx)
		return p.check(ctx)
	case stopPassing:
		return p.stopForClosing(ctx)
	default:
		return p.align(ctx)
	}
}

// etcd returns the one on this node.
func (p *passing) etcd() (*source.Member, error) {
	id := p.local.State().Source.ClusterID
	if m := p.source.Usable(id); m != nil {
		return m, nil
	}
	return nil, p.source.Unusable(id)
}

// flush makes a linearizable read, after which this node's etcd has applied all that is committed.
func (p *passing) flush(ctx context.Context) error {
	m, err := p.etcd()
	if err == nil {
		_, err = m.Header(ctx)
	}
	return err
}

// awaitEtcd gives an etcd that has just been started some time, since a member that decides
// serves before its etcd does. It leaves the caller the time to say why there is none.
func (p *passing) awaitEtcd(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.local.RequestTimeout/2)
	defer cancel()
	for {
		if _, err := p.etcd(); err == nil || wake.Sleep(ctx, alignInterval) != nil {
			return
		}
	}
}

func (p *passing) check(ctx context.Context) error {
	if err := p.flush(ctx); err != nil {
		return err
	}
	return p.node.CheckMembers(ctx)
}

// stopForClosing checks the members last, since a call that changes them may have been open.
func (p *passing) stopForClosing(ctx context.Context) error {
	if err := p.gate.Admit(ctx); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !handover.MayStopPassing(p.local.State()) {
		return move.ErrOvertaken
	}
	if err := p.stop(ctx); err != nil {
		return err
	}
	return p.check(ctx)
}

// askNodes asks every member's node at once, and returns the failures.
func (p *Peers) askNodes(ctx context.Context, r nodeRequest) error {
	ctx, cancel := context.WithTimeout(ctx, p.local.RequestTimeout)
	defer cancel()
	members := p.local.Parts.Members.Current().Members
	failures := make([]error, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() {
			if answer, err := p.call(ctx, m.ID, request{Node: r}); err != nil {
				failures[i] = fmt.Errorf("node %s: Rung does not answer there", m)
			} else if answer.Message != "" {
				failures[i] = fmt.Errorf("node %s: %s", m, answer.Message)
			}
		})
	}
	asking.Wait()
	return joinInLine(failures)
}

// joinInLine is errors.Join for a report, which gives each blocker one line.
func joinInLine(failures []error) (joined error) {
	for _, err := range failures {
		if joined == nil {
			joined = err
		} else if err != nil {
			joined = fmt.Errorf("%w; %w", joined, err)
		}
	}
	return joined
}

var (
	errPromoteInPlace = errors.New("etcd is replaced in place, so there is no other cluster to promote; mend etcd, or restore a backup")
	errReseedInPlace  = errors.New("etcd is replaced in place, and cannot be restored while Rung runs; to stay, run `rungctl move finalize`, " +
		"and to go back, restore a backup of Rung with etcdutl and start etcd on it")
	errPassesInPlace = errors.New("clients use etcd, which is open, and would lose what they have written there; " +
		"run `rungctl move abandon`, and then `rungctl move reseed`")
)
