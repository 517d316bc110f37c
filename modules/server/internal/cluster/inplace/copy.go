package inplace

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// This file decides when a node makes a copy of etcd, and when it gives one up.

const (
	// foundingPause and watchPause are between two surveys, without a copy and with one.
	foundingPause = 500 * time.Millisecond
	watchPause    = time.Second
	etcdPause     = 20 * time.Millisecond

	// A seeding holds etcd's data as a snapshot, in the log and in the state.
	copiesOnDisk = 3
	// reservedBytes are left to etcd, which needs 128 MB to begin a file of its log. The
	// copy is given up when half of them are gone.
	reservedBytes = 384 << 20
)

// AwaitEtcd returns once a node that passes calls through has an etcd that serves. If that
// etcd is closed, someone has deleted the bar while Rung decides, and it is put back.
func (n *Node) AwaitEtcd(ctx context.Context) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	began, logged := time.Now(), false
	for n.Passes() {
		n.cluster(ctx)
		status, err := n.askStatus(ctx)
		closed := false
		if err == nil && !status.IsLearner { // a learner cannot be asked
			closed, err = n.askClosed(ctx, min(askTimeout+time.Since(began), n.cfg.Timeout))
		}
		switch {
		case err != nil:
			if !logged && time.Since(began) > n.cfg.Timeout {
				logged = true
				n.cfg.Logger.Warn("clients wait until this node's etcd serves, which needs its quorum. "+
					"If the other nodes have finalized, and the file proxy was deleted here, make an empty one and restart", "error", err)
			}
			if err := wake.Sleep(ctx, etcdPause); err != nil {
				return err
			}
		case !closed:
			n.Identify(consensus.ID(status.GetHeader().GetMemberId()))
			return nil
		case n.current().Founding == nil:
			return errors.New("a move has closed this etcd, and the node has no data of Rung's. " + lostCopy)
		default:
			return n.bar()
		}
	}
	return nil
}

// AwaitFounding returns the node's founding, once it has one. No copy may be running.
func (n *Node) AwaitFounding(ctx context.Context) (*Founding, error) {
	for logged := false; ; {
		if f := n.current().Founding; f != nil {
			n.set(func() { n.problem = nil })
			return f, nil
		}
		err := n.tryFounding(ctx)
		if n.set(func() { n.problem = err }); err != nil && ctx.Err() == nil && !logged {
			logged = true
			n.cfg.Logger.Warn("cannot copy etcd yet; calls still pass through", "error", err)
		}
		if n.current().Founding == nil && wake.Sleep(ctx, foundingPause) != nil {
			return nil, ctx.Err()
		}
	}
}

func (n *Node) tryFounding(ctx context.Context) error {
	if n.cfg.Dir.HasCopy() {
		if err := n.cfg.Dir.DiscardCopy(); err != nil {
			return err
		}
	}
	etcd := n.cluster(ctx)
	if err := n.checkDisk(ctx); err != nil {
		return err
	}
	n.set(func() { n.problem = nil })
	f := agree(etcd, n.survey(ctx, etcd.Members))
	if f == nil || len(f.Members) == 0 {
		return nil
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	n.cfg.Logger.Info("every member of etcd runs under Rung, which begins to copy it", "members", len(f.Members))
	return n.save(record{Nonce: n.current().Nonce, Founding: f})
}

func (n *Node) checkDisk(ctx context.Context) error {
	status, err := n.askStatus(ctx)
	if err != nil {
		return fmt.Errorf("etcd does not answer: %w", err)
	}
	const mib = 1 << 20
	size := status.DbSize
	if free, needed := n.cfg.Dir.Free(), copiesOnDisk*size+reservedBytes; free >= 0 && free < needed {
		return fmt.Errorf("the disk has %d MiB free, and a copy of etcd's %d MiB needs %d; free some space, or run `etcdctl defrag`", free/mib, size/mib, needed/mib)
	}
	return nil
}

// Watch returns why the running copy has been given up, or ctx's error.
func (n *Node) Watch(ctx context.Context) error {
	for wake.Sleep(ctx, watchPause) == nil {
		if n.Finished() {
			<-ctx.Done()
		} else if why := n.review(ctx); why != nil {
			return why
		}
	}
	return ctx.Err()
}

func (n *Node) review(ctx context.Context) error {
	f, etcd := n.current().Founding, n.cluster(ctx)
	if name, left := f.leftBy(n.survey(ctx, etcd.Members)); left {
		// No cut-over can begin without that node, so etcd stays open if it is now.
		if closed, err := n.askClosed(ctx, n.cfg.Timeout); err == nil && !closed {
			return n.giveUp(ctx, Outdated("node "+name+" has given up its copy"), true)
		}
	}
	switch free := n.cfg.Dir.Free(); {
	case f.Etcd == 0 && !n.current().Ahead:
		return n.giveUp(ctx, Outdated("the folder etcd-child was deleted"), false)
	case f.changedIn(etcd):
		return n.giveUp(ctx, Outdated("etcd's members have changed"), false)
	case free >= 0 && free < reservedBytes/2:
		return n.giveUp(ctx, errors.New("the disk is nearly full"), false)
	}
	n.set(func() { n.problem = nil })
	return nil
}

// Outdated is a reason to give a copy up that is no failure, so the next can be made at once.
type Outdated string

func (o Outdated) Error() string { return string(o) }

// giveUp returns why, or nil if the copy has to be kept.
func (n *Node) giveUp(ctx context.Context, why error, evenIfAhead bool) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	var err error
	switch {
	case n.Finished():
		return nil
	case !n.current().Ahead || evenIfAhead:
		if err = n.unbar(ctx); err == nil {
			err = n.save(newRecord())
		}
	case n.Passes():
		err = fmt.Errorf("%w, and the copy is kept for the writes that etcd may lack; run `rungctl move missing` and `rungctl move reseed`, or %s", why, startAfresh)
	default:
		err = why
	}
	if err != nil {
		n.set(func() { n.problem = err })
		return nil
	}
	n.cfg.Logger.Warn("giving up the copy of etcd, which is made anew; calls still pass through", "reason", why)
	return why
}

// Failed records that the copy has stopped with an error while calls pass through. It is
// given up, unless it may hold writes that etcd lacks.
func (n *Node) Failed(ctx context.Context, cause error) {
	problem := fmt.Errorf("the copy of etcd has failed, and is tried again: %w", cause)
	n.cfg.Logger.Error("calls still pass through to etcd", "error", problem)
	if n.giveUp(ctx, problem, false) != nil {
		problem = errors.Join(problem, n.cfg.Dir.DiscardCopy())
		n.set(func() { n.problem = problem })
	}
}
