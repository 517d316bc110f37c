package faults

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// links holds the faults of the network that are in force, since a cluster can only
// heal all at once.
type links struct {
	linksMu sync.Mutex
	active  []*partition
}

// partition is a fault between the members inside and those outside.
type partition struct {
	Fault
	inside, outside []*cluster.Member
}

func (r *Runner) partition(ctx context.Context, f Fault, victim *cluster.Member) error {
	members := r.startingWith(victim)
	p := &partition{Fault: f, inside: members[:1], outside: members[1:]}
	switch two := min(2, len(members)); f.Kind {
	case Split:
		p.inside, p.outside = members[:two], members[two:]
	case CutLink:
		p.outside = members[1:two]
	default:
	}
	err := r.relink(func() { r.active = append(r.active, p) })
	sleep(ctx, f.Lasts)
	return errors.Join(err, r.relink(func() {
		r.Cluster.Heal()
		r.active = slices.DeleteFunc(r.active, func(other *partition) bool { return other == p })
	}))
}

// relink changes the partitions that are in force, and applies them.
func (r *Runner) relink(change func()) (err error) {
	r.linksMu.Lock()
	defer r.linksMu.Unlock()
	change()
	for _, p := range r.active {
		for _, in := range p.inside {
			for _, out := range p.outside {
				err = errors.Join(err, p.apply(r.Cluster, in, out))
			}
		}
	}
	return err
}

func (p *partition) apply(c *cluster.Cluster, in, out *cluster.Member) error {
	switch p.Kind {
	case Delay:
		return errors.Join(c.Slow(in, out, p.By), c.Slow(out, in, p.By))
	case Deafen:
		return c.Block(out, in)
	case Mute:
		return c.Block(in, out)
	default:
		return errors.Join(c.Block(in, out), c.Block(out, in))
	}
}

func (r *Runner) disconnect(ctx context.Context, f Fault, victim *cluster.Member) (err error) {
	for end := time.Now().Add(f.Lasts); err == nil && ctx.Err() == nil && !time.Now().After(end); sleep(ctx, max(f.By, r.plan.Heartbeat)) {
		for _, peer := range r.startingWith(victim)[1:] {
			err = errors.Join(err, r.Cluster.Disconnect(victim, peer))
		}
	}
	return err
}
