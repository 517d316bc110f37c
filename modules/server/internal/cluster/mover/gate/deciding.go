package gate

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// These times together stay below [closing.Notice], which is how long abandoning waits for
// this cluster to notice.
const (
	lookInterval = 500 * time.Millisecond
	// A process that has stood still for pauseLimit looks again before it serves.
	pauseLimit = time.Second
	// Requests go to the source only within trustedFor of a look that found [AsLeft].
	trustedFor = 2 * time.Second
)

const (
	tickInterval = 250 * time.Millisecond
	lookTimeout  = 2 * time.Second
	// A cluster that has stood still or had no leader for this long, or for as many
	// election timeouts, may have been given up.
	outageLimit     = 10 * time.Second
	outageElections = 10

	errNotLooked NotYet = "this cluster has yet to find out whether its source has been opened again"
	errOpened    NotYet = "the source of the move has been opened again, so this cluster serves nothing"
	errMayBeOpen NotYet = "this cluster has been out of service, and does not find the source of its move as it left it, so clients may have gone back there. " +
		"If they have, run `rungctl move abandon` on the source. If not, start the source, or run `rungctl move cutover --force`"
)

// verdict says whether a member serves. It is not modified.
type verdict struct {
	err error
	// until ends a verdict without an error, and since is when one with an error began.
	until, since time.Time
}

func (v *verdict) now() error {
	if v.err == nil && time.Now().After(v.until) {
		return errNotLooked
	}
	return v.err
}

// settled reports whether the verdict has been an error for longer than after. A member
// that has yet to apply the end of a return has an error only briefly.
func (v *verdict) settled(after time.Duration) bool {
	return !v.since.IsZero() && time.Since(v.since) > after
}

// deciding is what a member knows while this cluster decides.
//
// A source that cannot be reached may have been opened. A cluster that has been in
// service all along goes on, since the operator had no reason to leave it. One that
// returns from an outage waits.
type deciding struct {
	verdict atomic.Pointer[verdict]
	looking wake.Shared[struct{}]

	mu        sync.Mutex
	inService bool
	// ticked is when the process was last seen to run, resumed when it last began to,
	// and led when it last knew a leader.
	ticked, resumed, led time.Time
	// finding is the result of the latest look. That began at the time looked, during the
	// given contact with the source.
	finding Finding
	looked  time.Time
	contact source.Contact
	// replaced is the latest source that was found to be replaced.
	replaced move.Source
}

// InService reports whether this member knows that the cluster has served without a
// break since the source was last found as left.
func (g *Gate) InService() bool {
	g.update(func(*deciding) {})
	return g.read().inService
}

// Finding returns that of the latest look.
func (g *Gate) Finding() Finding { return g.read().finding }

// StandsDown reports whether the operator is known to have gone back to the source.
func (g *Gate) StandsDown() bool {
	k := g.read()
	return k.finding == Abandoned || k.finding == OpenedByHand && !k.inService
}

// Overrule takes the operator's word that no client has gone back to the source.
func (g *Gate) Overrule() { g.update(func(d *deciding) { d.inService = true }) }

type known struct {
	inService bool
	finding   Finding
	looked    time.Time
	contact   source.Contact
}

func (g *Gate) read() known {
	d := &g.deciding
	d.mu.Lock()
	defer d.mu.Unlock()
	return known{d.inService, d.finding, d.looked, d.contact}
}

// update notices a pause or an outage, makes a change, and publishes the verdict.
func (g *Gate) update(change func(*deciding)) {
	d, now := &g.deciding, time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	outage := max(outageLimit, outageElections*g.local.Election)
	if now.Sub(d.ticked) > pauseLimit {
		d.resumed = now
	}
	if now.Sub(d.ticked) > outage || now.Sub(d.led) > outage {
		d.inService = false
	}
	if d.ticked = now; g.peers.HasLeader() {
		d.led = now
	}
	change(d)

	next := &verdict{until: now.Add(pauseLimit)}
	switch {
	case d.looked.Before(d.resumed):
		next.err = errNotLooked
	case d.finding == Abandoned:
		next.err = errOpened
	case d.finding != AsLeft && !d.inService:
		next.err = errMayBeOpen
	}
	if next.err != nil && next.err != errNotLooked {
		if next.since = d.verdict.Load().since; next.since.IsZero() {
			next.since = now
		}
	}
	d.verdict.Store(next)
}

func (g *Gate) watchClosing(ctx context.Context) {
	var ticking sync.WaitGroup
	defer func() {
		ticking.Wait()
		g.update(func(d *deciding) { d.finding, d.looked = Unreachable, time.Time{} })
	}()
	paused := wake.NewSignal()
	ticking.Go(func() {
		for wake.Sleep(ctx, tickInterval) == nil {
			g.update(func(d *deciding) {
				if d.looked.Before(d.resumed) {
					paused.Raise()
				}
			})
		}
	})
	for ctx.Err() == nil {
		g.look(ctx)
		select {
		case <-time.After(lookInterval):
		case <-paused:
		case <-ctx.Done():
		}
	}
}

// look records a finding from a look that begins after the call.
func (g *Gate) look(ctx context.Context) {
	_, _ = g.deciding.looking.Do(ctx, func() (struct{}, error) { // the finding is recorded
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.local.RequestTimeout)
		defer cancel()
		inService := g.InService()
		s, began, contact := g.local.State(), time.Now(), g.source.Contact()
		finding := g.lookAtAny(ctx, g.remembering(s), !inService)
		// A source that was never closed shows no sign of being opened, so a look at it cannot
		// count against this cluster.
		vouched := !s.Closed || finding == AsLeft || !inService && finding != Abandoned && g.vouchedByPeer(ctx)
		g.update(func(d *deciding) {
			if now := g.local.State(); now.Key != s.Key || now.Closed != s.Closed {
				return // this cluster has changed the closing meanwhile
			}
			if finding == Replaced {
				d.replaced = s.Source
			}
			// Clients do not leave an abandoned source because this member loses sight of it.
			if d.finding != Abandoned || finding == AsLeft {
				d.finding = finding
			}
			d.looked, d.contact = began, contact
			d.inService = d.inService || vouched && g.peers.HasLeader() && !began.Before(d.resumed)
		})
		return struct{}{}, nil
	})
}

// vouchedByPeer first gives a member that has just started a moment to hear from its
// leader. It would otherwise take its own restart for an outage, and refuse requests.
func (g *Gate) vouchedByPeer(ctx context.Context) bool {
	waiting, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	for !g.peers.HasLeader() {
		if wake.Sleep(waiting, firstPause) != nil {
			return false
		}
	}
	return g.peers.AnyInService(ctx)
}

// lostIndex is one that no source reaches.
const lostIndex = math.MaxUint64

// remembering returns s with an index that no source can reach, if its source was found to
// be replaced. The replacement would otherwise pass for the former source, once its log
// had grown past the recorded index.
func (g *Gate) remembering(s move.State) move.State {
	g.deciding.mu.Lock()
	defer g.deciding.mu.Unlock()
	if g.deciding.replaced == s.Source {
		s.Source.Index = lostIndex
	}
	return s
}

// lookAtAny asks a usable member, and failing that all of them: after a pause the
// probes are out of date.
func (g *Gate) lookAtAny(ctx context.Context, s move.State, thorough bool) Finding {
	if m := g.source.Usable(s.Source.ClusterID); m != nil {
		asking, cancel := context.WithTimeout(ctx, lookInterval)
		finding := Look(asking, s, m, thorough)
		if cancel(); finding != Unreachable {
			return finding
		}
	}
	var asking sync.WaitGroup
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer func() { cancel(); asking.Wait() }()
	probes := g.source.Probes()
	findings := make(chan Finding, len(probes))
	for _, p := range probes {
		asking.Go(func() { findings <- Look(ctx, s, p.Member, thorough) })
	}
	for range probes {
		if finding := <-findings; finding != Unreachable {
			return finding
		}
	}
	return Unreachable
}

// WhileClosed returns a member that sends a request only if the source has just been
// found as this cluster left it. A leader that wakes from a pause then does nothing to
// a source that has been opened meanwhile.
func (g *Gate) WhileClosed(s move.State, m *source.Member) *source.Member {
	if s.Closed {
		m = m.WithKey(s.Key)
	}
	return m.Guarded(func(ctx context.Context) error {
		if g.trusted() {
			return nil
		}
		if g.look(ctx); g.trusted() {
			return nil
		}
		return cmp.Or(g.deciding.verdict.Load().now(), errors.New("the source was not found closed"))
	})
}

func (g *Gate) trusted() bool {
	k := g.read()
	asLeft := k.finding == AsLeft || k.finding == OpenedByHand && k.inService
	return asLeft && time.Since(k.looked) < trustedFor && k.contact == g.source.Contact()
}
