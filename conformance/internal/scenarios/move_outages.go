package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// outage is a moment at which all of Rung is lost.
type outage struct {
	name string
	// after are the steps that lead there from the phase following.
	after []admin.MoveStep
	// during, if set, is the step that the leader has taken as far as at.
	during admin.MoveStep
	at     cluster.Step
}

var (
	afterCutover = []admin.MoveStep{admin.MoveCutover}

	outages = []outage{
		{name: "while it follows"},
		{name: "when a cut-over has closed the source", during: admin.MoveCutover, at: cluster.MoveClosed},
		{name: "when a cut-over holds writes", during: admin.MoveCutover, at: cluster.MoveHolding},
		{name: "when a cut-over has fenced the source", during: admin.MoveCutover, at: cluster.MoveFenced},
		{name: "when a cut-over has just taken over", during: admin.MoveCutover, at: cluster.MoveOwned},
		{name: "while the source trails", after: afterCutover},
		{name: "when a return has drained the trail", after: afterCutover, during: admin.MoveBack, at: cluster.MoveDrained},
		{name: "when a return has just handed back", after: afterCutover, during: admin.MoveBack, at: cluster.MoveReturned},
		{name: "when a return has opened the source", after: afterCutover, during: admin.MoveBack, at: cluster.MoveOpened},
		{name: "in the middle of finalize", after: afterCutover, during: admin.MoveFinalize, at: cluster.MoveDetached},
	}
)

// moveOutageSpecs lose all of Rung once at each moment. The origins and auth take turns.
func (s *suite) moveOutageSpecs(origins []origin) {
	turn := 0
	spec := func(moment string, abandoned bool, body func(*watchedMove, []option)) {
		turn++
		a := []access{authOff, authOff, byPassword}[turn%3]
		text := fmt.Sprintf("with %s, loses all of Rung %s, which returns%s", a.name, moment, when(abandoned, " after the move was abandoned"))
		s.moveSpec(origins[turn%len(origins)], text, nil, func(m *moving) { body(watchMove(m), a.options) }, a.onOne()...)
	}
	for _, abandoned := range []bool{false, true} {
		spec("while it seeds", abandoned, func(w *watchedMove, options []option) { w.loseRungWhileSeeding(options, abandoned) })
		for _, o := range outages {
			spec(o.name, abandoned, func(w *watchedMove, options []option) {
				w.follow(options...)
				w.startLoad(w.target)
				w.loseRung(o, abandoned)
			})
		}
	}
}

// watchedMove is a move with a client that is left on the source. It must be refused from
// the end of a cut-over to the start of the way back, and none of its writes may be lost.
type watchedMove struct {
	*moving
	stray *ledger
	// accountsBefore are the source's users and roles before the move.
	accountsBefore []string
}

func watchMove(m *moving) *watchedMove {
	ginkgo.GinkgoHelper()
	w := &watchedMove{moving: m, accountsBefore: m.accounts(m.source), stray: startLedger(m.fixture, m.source.Members()[0], "stray/")}
	w.stray.awaitWrites()
	return w
}

// flagsFor overrules the blocker that the stray client is.
func flagsFor(step admin.MoveStep) []string {
	if step == admin.MoveCutover {
		return []string{"--force"}
	}
	return nil
}

// begin starts a step that a fault may interrupt.
func (w *watchedMove) begin(step admin.MoveStep) *cluster.Process {
	ginkgo.GinkgoHelper()
	if step == admin.MoveBack {
		w.stray.letIn()
	}
	return w.ctl.start(slices.Concat([]string{"move", string(step)}, flagsFor(step))...)
}

// complete repeats a step until it is taken.
func (w *watchedMove) complete(step admin.MoveStep) {
	ginkgo.GinkgoHelper()
	if step == admin.MoveBack {
		w.stray.letIn()
	}
	w.repeat(step, flagsFor(step)...)
	if step == admin.MoveBack {
		w.stray.awaitWrites()
	} else {
		w.stray.shutOut()
		w.stray.awaitRefusals()
	}
	w.load.awaitTraffic()
}

// revive starts the members of a side that are down, and waits until all serve.
func (w *watchedMove) revive(side *cluster.Cluster) {
	ginkgo.GinkgoHelper()
	if side == w.source {
		must(side.Start(w.ctx()))
	} else {
		must(side.StartFollowing(w.ctx()))
	}
}

// finish ends both clients, and checks what they saw.
func (w *watchedMove) finish() {
	ginkgo.GinkgoHelper()
	acknowledged := w.stray.finish()
	w.check.finish()
	expectNoneLost(acknowledged, keysOn(w.ctx(), w.client(), w.stray.prefix))
}

// finishFollowing is finish for a move that has gone back, and must have left no trace.
func (w *watchedMove) finishFollowing() {
	ginkgo.GinkgoHelper()
	w.stray.awaitWrites()
	w.finish()
	w.expectEqual()
	w.eventually(func() []string { return w.accounts(w.source) }).Should(gomega.Equal(w.accountsBefore))
}

// killAllAt runs start, and kills every member once one has died at a failpoint.
func (w *watchedMove) killAllAt(at cluster.Step, start func()) {
	ginkgo.GinkgoHelper()
	members := w.target.Members()
	for _, member := range members {
		must(member.Arm(at))
	}
	start()
	w.eventually(func() bool { return slices.ContainsFunc(members, (*cluster.Member).Tripped) }).WithPolling(heartbeat / 5).Should(gomega.BeTrue())
	w.target.Kill()
	for _, member := range members {
		must(member.Disarm())
	}
}

func (w *watchedMove) loseRungWhileSeeding(options []option, abandoned bool) {
	w.kv.putMany("seeded/", 1000, incompressible(4<<10))
	w.createTarget(options...)
	w.killAllAt(cluster.MovePiece, func() { launch(w.target) })
	if abandoned {
		succeeds(w.abandon(w.source.ClientFlags()))
	}
	launch(w.target)
	w.awaitFollowing()
	w.finishFollowing()
}

// loseRung takes a move that follows, with the load on Rung, through an outage to its end.
func (w *watchedMove) loseRung(o outage, abandoned bool) {
	ginkgo.By("losing all of Rung " + o.name)
	for _, step := range o.after {
		w.complete(step)
	}
	var writer *ledger
	if abandoned {
		// The load's checks allow no loss, and the source may lack the last writes.
		history := got(w.load.Stop(w.ctx()))
		must(check.History(history))
		w.load.history = history
		w.load.Close()
		writer = startLedger(w.fixture, w.target.Members()[0], "order/")
		writer.awaitWrites()
	}
	if o.during == "" {
		w.target.Kill()
	} else {
		var running *cluster.Process
		w.killAllAt(o.at, func() { running = w.begin(o.during) })
		running.Kill()
	}

	if abandoned {
		w.fallBack(writer)
		return
	}
	w.revive(w.target)
	if o.during != "" {
		w.complete(o.during)
	}
	if o.during == admin.MoveFinalize {
		w.finish()
		return
	}
	if w.status().Phase != admin.MoveFollowing {
		w.complete(admin.MoveBack)
	}
	w.finishFollowing()
}

// fallBack abandons the move while Rung is down, and then lets Rung return.
func (w *watchedMove) fallBack(writer *ledger) {
	w.stray.letIn()
	// An interrupted finalize may have marked the move as final.
	succeeds(w.abandon(w.source.ClientFlags(), "--force"))
	w.stray.awaitWrites()
	gomega.Expect(w.accounts(w.source)).To(gomega.Equal(w.accountsBefore))

	ginkgo.By("starting Rung again")
	refused, kept := w.stray.failures(), writer.writes()
	launch(w.target)
	// A Rung that did not decide has nothing to give up.
	taken := kept
	status := w.await("Rung to stand down or follow", func(s *admin.MoveStatus) bool {
		if s.Phase == admin.MoveTrailing || s.Phase == admin.MoveDetached {
			gomega.Expect(taken).To(gomega.Equal(kept), "Rung took a write after the move was abandoned")
		}
		// A write that was counted before the next status cannot be from a later phase.
		taken = writer.writes()
		return s.Phase == admin.MoveAbandoned || s.Phase == admin.MoveFollowing
	})
	if status.Phase == admin.MoveAbandoned {
		w.expectStoodDown(1)
		gomega.Expect(writer.writes()).To(gomega.Equal(kept), "Rung took a write after the move was abandoned")
		w.expectAccountedFor(writer)
		w.step(admin.MoveReseed)
		w.awaitFollowing()
	} else {
		writer.awaitWrites()
		expectNoneLost(writer.finish(), keysOn(w.ctx(), w.onSource(), writer.prefix))
	}
	w.stray.awaitWrites()
	gomega.Expect(w.stray.failures()).To(gomega.Equal(refused), "the returning Rung has disturbed the source")
	w.finishFollowing()
}
