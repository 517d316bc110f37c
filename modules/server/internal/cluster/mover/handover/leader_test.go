package handover

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file runs the real procedures in the model, one request at a time.

// task is the procedure that a leader is in.
type task uint8

const (
	resting task = iota
	cuttingOver
	returning
	opening
	closingForGood
	takingUp
	tasks
)

var (
	// errWaits is the answer to a step that would block, and errMore to one that has
	// further requests to make. Either step is run again.
	errWaits = errors.New("the step waits")
	errMore  = errors.New("the step has more to do")

	errRefused = errors.New("the source refuses the request")
	oneLease   = source.TTLs{1: 60}
)

func procedures() [tasks]Procedure {
	return [tasks]Procedure{
		cuttingOver:    CutOver,
		returning:      Back,
		opening:        {Prepare: Open},
		closingForGood: {Prepare: CloseForGood},
		takingUp: {Prepare: append(slices.Clone(Close), Step{Name: "resume the trail", Run: func(a *Attempt, ctx context.Context) error {
			return a.Log.Propose(ctx, a.At, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Resume{Resume: int64(a.Log.(*fake).l.compared)}})
		}})},
	}
}

// chosen returns a leader that has chosen a task in the present state.
func chosen(w *world, t task) leader {
	l := leader{task: t, at: w.log.at, key: w.log.key}
	if l.key == 0 {
		l.key = newKey(w)
	}
	return l
}

func newKey(w *world) key { return key(w.log.at.attempt) }

func (m *model) leaderEvents(i int) []event {
	named := func(what string, run func(*world, *leader) bool) event {
		return event{name: fmt.Sprintf("leader %d %s", i, what), run: func(w *world) bool { return run(w, &w.leaders[i]) }}
	}
	begins := func(what string, t task, possible func(*world) bool) event {
		return named(what, func(w *world, l *leader) bool {
			// The leaders are alike, so the second begins only beside the first.
			if l.task != resting || i > 0 && w.leaders[0].task == resting || !possible(w) {
				return false
			}
			if *l = chosen(w, t); t == takingUp {
				l.compared = uint8(len(w.source.history))
			}
			// A leader that waits before its first step is one whose command is refused.
			return t == returning || m.advance(w, l, false)
		})
	}
	step := func(w *world) string { return ": " + m.stepOf(&w.leaders[i]).Name }
	goesOn := named("goes on", func(w *world, l *leader) bool { return m.advance(w, l, false) })
	delayed := named("sends a request that will be late", func(w *world, l *leader) bool {
		return w.late == request{} && spend(&w.left.late) && m.advance(w, l, true) && w.late != request{}
	})
	goesOn.detail, delayed.detail = step, step
	return []event{
		begins("begins a cut-over", cuttingOver, func(w *world) bool {
			return w.log.phase() == move.Following && w.log.key == 0 && spend(&w.left.cutOvers)
		}),
		begins("begins a return", returning, func(w *world) bool {
			return w.log.phase() == move.Trailing && w.log.closed && spend(&w.left.returns)
		}),
		begins("begins an opening", opening, func(w *world) bool {
			return w.left.openings > 0 && w.log.state().OwesOpening() && spend(&w.left.openings)
		}),
		begins("begins to close for good", closingForGood, func(w *world) bool {
			return w.log.phase() == move.Finalized && w.log.key != 0 && !w.abandoning
		}),
		begins("takes up the restored source", takingUp, func(w *world) bool {
			return w.log.phase() == move.AwaitingRestore && w.restored && w.source.history == w.log.history[:min(len(w.source.history), len(w.log.history))] &&
				spend(&w.left.restores)
		}),
		goesOn,
		delayed,
		named("runs out of time", func(w *world, l *leader) bool {
			if l.task == resting || !m.holds(l) {
				return false
			}
			_ = m.attempt(w, l).abort(context.Background()) // it may have been overtaken
			*l = leader{}
			return true
		}),
		named("stops", func(_ *world, l *leader) bool {
			busy := l.task != resting
			*l = leader{}
			return busy
		}),
	}
}

func (m *model) holds(l *leader) bool { return int(l.step) >= len(m.procedures[l.task].Prepare) }

func (m *model) stepOf(l *leader) Step {
	p := m.procedures[l.task]
	if m.holds(l) {
		return p.Held[int(l.step)-len(p.Prepare)]
	}
	return p.Prepare[l.step]
}

// attempt unpacks a leader. The result lasts until the next call.
func (m *model) attempt(w *world, l *leader) *Attempt {
	f := &m.fake
	*f = fake{m: m, w: w, l: l}
	m.unpacked = Attempt{
		ClusterID: clusterID, Log: f, Source: f, Closer: f, Trail: f,
		At: l.at.real(), Key: l.key.real(), Reached: source.Position{Revision: int64(l.reached)},
	}
	if l.lease {
		m.unpacked.TTLs = oneLease
	}
	return &m.unpacked
}

// advance makes a leader's next request, and reports false if it has to wait.
func (m *model) advance(w *world, l *leader, late bool) bool {
	if l.task == resting {
		return false
	}
	ctx, p, a := context.Background(), m.procedures[l.task], m.attempt(w, l)
	m.fake.late = late
	switch err := m.stepOf(l).Run(a, ctx); {
	case errors.Is(err, errWaits):
		return false
	case errors.Is(err, errMore):
		l.made++
		return true
	case err == nil && int(l.step)+1 < len(p.Prepare)+len(p.Held):
		l.step, l.made, l.at, l.reached, l.lease = l.step+1, 0, stampOf(a.At), uint8(a.Reached.Revision), len(a.TTLs) > 0
		return true
	case errors.Is(err, ErrAbandoned):
		_ = a.forgetKey(ctx) // the task is repeated
	case err != nil && m.holds(l):
		_ = a.abort(ctx) // it may have been overtaken
	}
	*l = leader{}
	return true
}

// finish runs a task without interference.
func (m *model) finish(w *world, t task) {
	for l := chosen(w, t); m.advance(w, &l, false); {
	}
}

// liftFences sends the disarms that are due.
func (m *model) liftFences(w *world) {
	s := w.log.state()
	switch {
	case s.Phase == move.CuttingOver && m.flaw == liftBeforeAbort:
		s.Phase = move.Following
	case s.Phase == move.Abandoned && m.flaw == noLiftOnceAbandoned, s.Phase == move.Finalized:
		return
	}
	_ = LiftFences(context.Background(), clusterID, s, &fake{m: m, w: w, l: &leader{key: w.log.key}}) // a refusal lifts nothing
}

// fake is both clusters, as one leader reaches them.
type fake struct {
	m *model
	w *world
	l *leader
	// late holds back the next request of a closing or an opening.
	late bool
}

func (f *fake) State() move.State { return f.w.log.state() }
func (f *fake) Revision() int64   { return f.w.log.revision() }

func (f *fake) Latest(context.Context) (move.State, error) { return f.State(), nil }

func (f *fake) Propose(_ context.Context, at move.Stamp, c *recordpb.MoveCommand) error {
	next, err := f.State().Next(move.Facts{Revision: f.Revision(), Forwarders: f.m.forwarders, Closes: true}, at.Command(c).GetMove())
	if f.w.log.commit(next, err) && c.GetClosed() != nil {
		f.w.restored = false
	}
	return err
}

func waitUnless(ready bool) error {
	if ready {
		return nil
	}
	return errWaits
}

func (f *fake) AwaitPromises(context.Context) error {
	return waitUnless(len(f.State().Awaited(f.m.forwarders)) == 0)
}

func (f *fake) AwaitCopy(_ context.Context, revision int64) error {
	return waitUnless(f.Revision() >= revision)
}

func (f *fake) ReplaceLeases(_ context.Context, at move.Stamp, ttls source.TTLs) error {
	if f.w.log.lease == (len(ttls) > 0) {
		return nil
	}
	err := f.State().Reconcile(at)
	if err == nil {
		f.w.log.lease = len(ttls) > 0
	}
	return err
}

func (f *fake) logIn() error {
	if !f.w.letsIn(f.l.key) {
		return errRefused
	}
	return nil
}

func (f *fake) Position(context.Context) (source.Position, error) {
	return source.Position{Revision: int64(len(f.w.source.history))}, f.logIn()
}

func (f *fake) Header(context.Context) (*pb.ResponseHeader, error) {
	return &pb.ResponseHeader{Revision: int64(len(f.w.source.history))}, f.logIn()
}

func (f *fake) RenewAll(context.Context) (source.TTLs, error) {
	if f.w.source.lease {
		return oneLease, f.logIn()
	}
	return nil, f.logIn()
}

func (f *fake) Alarms(context.Context) (alarms []*pb.AlarmMember, err error) {
	if err := f.logIn(); err != nil {
		return nil, err
	}
	for a, left := move.Attempt(0), f.w.source.fences; left != 0; a, left = a+1, left>>1 {
		if left&1 == 0 {
			continue
		}
		named := a
		if fenceOf(uint64(a)) == finalFence {
			named = math.MaxUint32
		} else if f.m.flaw == sharedFence {
			named = f.State().Attempt
		}
		alarms = append(alarms, &pb.AlarmMember{Alarm: pb.AlarmType_CORRUPT, MemberID: uint64(move.FenceOf(clusterID, named))})
	}
	return alarms, nil
}

func (f *fake) fence(id uint64) fences {
	if f.m.flaw == sharedFence {
		return 1
	}
	return fenceOf(id)
}

// Fence needs no login, since the operator's token may outlast a closing.
func (f *fake) Fence(_ context.Context, id uint64) error {
	f.w.source.fences |= f.fence(id)
	return nil
}

func (f *fake) Lift(_ context.Context, id uint64) error {
	if f.m.flaw != onlyLatestLifted || move.Attempt(id) == f.State().Attempt {
		f.w.lift |= f.fence(id)
	}
	return nil
}

func (f *fake) Drain(_ context.Context, revision int64) error {
	s, w := f.State(), f.w
	return waitUnless(s.Phase.Replays() && s.Began == f.l.at.real().Began && s.Trailed >= revision &&
		(w.source.lease || !w.log.lease || w.takesKey(f.l.key) && w.source.write(grant)))
}

// Unbroken never fails, since the model has no replay that passes its guard twice.
func (f *fake) Unbroken() error { return nil }

// change is what a request does. The first two close the source, and the others open it.
type change uint8

const (
	addUser change = iota + 1
	shut
	reopen
	deleteUser
)

func (f *fake) send(ctx context.Context, guard Guard, c change) error {
	w, r := f.w, request{change: c, key: f.l.key}
	if err := guard(ctx); err != nil && f.m.flaw != unguarded {
		return err
	}
	r.withKey = w.takesKey(r.key) && (w.source.shut || f.m.flaw != operatorFirst)
	// A return goes through the replay's connection, which is gate.WhileClosed.
	if f.l.task == returning && (!r.withKey || !f.m.trusts(w)) {
		return errRefused
	}
	if f.late {
		// The leader gets no answer, and gives up.
		w.late = r
		return errRefused
	}
	if !w.receive(r) {
		return errRefused
	}
	return nil
}

// receive runs a request on the source, unless its login is refused.
func (w *world) receive(r request) bool {
	if r.withKey && !w.takesKey(r.key) || !r.withKey && w.source.shut {
		return false
	}
	switch e := &w.source; r.change {
	case addUser:
		e.user = r.key
	case shut:
		e.shut = true
	case reopen:
		e.shut = false
	case deleteUser:
		e.user, e.final = 0, false
	}
	return true
}

func more(err error) error {
	if err != nil {
		return err
	}
	return errMore
}

func (f *fake) Close(ctx context.Context, _ move.Key, guard Guard) error {
	switch e := &f.w.source; {
	case e.user != f.l.key && f.l.made == 0:
		return more(f.send(ctx, guard, addUser))
	case e.user != f.l.key:
		return errRefused // a closing watches the auth revision
	case e.shut:
		return nil
	}
	err := f.send(ctx, guard, shut)
	if err == nil && f.l.task == cuttingOver {
		f.w.abandoned = false // the operator has asked for this closing
	}
	return err
}

func (f *fake) Seal(ctx context.Context, k move.Key, guard Guard) error {
	err := f.Close(ctx, k, guard)
	if f.w.source.user == f.l.key {
		f.w.source.final = true
	}
	return err
}

func (f *fake) Open(ctx context.Context, _ move.Stamp, guard Guard) error {
	switch e := &f.w.source; {
	case (e.shut || e.user != 0) && f.l.made == 0:
		return more(f.send(ctx, guard, reopen))
	case e.user != 0:
		return f.send(ctx, guard, deleteUser)
	}
	return f.logIn()
}

func (f *fake) CheckClosed(context.Context, move.Key) error {
	if f.w.source.user != f.l.key {
		return errRefused
	}
	return nil
}

func (f *fake) Begun(context.Context) (bool, error)     { return f.w.source.user != 0, f.logIn() }
func (f *fake) Abandoned(context.Context) (bool, error) { return f.w.looksAbandoned(), nil }
