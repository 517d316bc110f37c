package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/server/admin"
)

// moveLateOutageSpecs lose all of Rung in the phases that only a fault leads to. The
// origins and auth take turns.
func (s *suite) moveLateOutageSpecs(origins []origin) {
	turn := 0
	spec := func(text string, body func(*guarded)) {
		turn++
		s.guardedSpec(origins[turn%len(origins)], []access{authOff, authOff, byPassword}[turn%3], "loses all of Rung "+text, nil, body)
	}
	for _, phase := range []admin.MovePhase{admin.MoveDetached, admin.MoveAwaitingRestore} {
		spec(fmt.Sprintf("in the phase %s, which returns", phase), func(g *guarded) { expectBrokenTrailSurvives(g, phase) })
		spec(fmt.Sprintf("in the phase %s, which returns after the move was abandoned", phase), func(g *guarded) { expectBrokenTrailAbandoned(g, phase) })
	}
	spec("in the phase diverged, which returns after the move was abandoned", expectDivergedSurvives)
	spec("after a promotion, which returns and closes the source", expectClosingStillOwed)
}

// loseRungWithBrokenTrail leaves a write on Rung that the source lacks.
func (g *guarded) loseRungWithBrokenTrail(phase admin.MovePhase) {
	route := got(g.source.NewRoute())
	g.follow(viaRoute(route))
	g.step(admin.MoveCutover)
	breakTrail(g.moving, route)
	g.kv.put("order/untrailed", "")
	if phase == admin.MoveAwaitingRestore {
		g.step(admin.MoveReseed)
	}
	g.awaitPhase(phase)
	g.target.Kill()
	g.expectClosed()
}

func expectBrokenTrailSurvives(g *guarded, phase admin.MovePhase) {
	g.loseRungWithBrokenTrail(phase)
	must(g.target.Start(g.ctx()))
	g.awaitPhase(phase)
	g.expectClosed()

	g.step(admin.MoveReseed)
	restoreSource(g.moving, g.backups.save(), exactRevisions)
	g.awaitPhase(admin.MoveTrailing)
	g.step(admin.MoveBack)
	g.expectEqual()
	gomega.Expect(keysOn(g.ctx(), g.onSource(), "order/")).To(gomega.HaveExactElements("order/untrailed"))
}

func expectBrokenTrailAbandoned(g *guarded, phase admin.MovePhase) {
	before := g.accounts(g.source)
	g.loseRungWithBrokenTrail(phase)
	succeeds(g.abandon(g.sourceFlags()))
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))

	// The second start is one in the phase abandoned.
	for range 2 {
		g.target.Kill()
		launch(g.target)
		g.expectStoodDown(g.lease)
		g.awaitPhase(admin.MoveAbandoned)
		g.expectLeftAlone()
	}
	gomega.Expect(g.missing("order/")).To(gomega.HaveExactElements("order/untrailed"))
	g.followAgain()
}

func expectDivergedSurvives(g *guarded) {
	backup := g.backups.save()
	g.follow()
	g.kv.put("only in the copy", "")
	restoreSource(g.moving, backup, exactRevisions)
	g.awaitPhase(admin.MoveDiverged)
	g.target.Kill()
	succeeds(g.abandon(g.sourceFlags()))

	launch(g.target)
	g.awaitPhase(admin.MoveDiverged)
	g.expectStoodDown(g.lease)
	g.expectLeftAlone()
	g.followAgain()
}

func expectClosingStillOwed(g *guarded) {
	route := got(g.source.NewRoute())
	g.follow(viaRoute(route))
	route.Cut()
	g.insist(admin.MovePromote)
	g.target.Kill()

	member := g.target.Members()[0]
	member.Flags = []string{"--follow="}
	must(g.target.Start(g.ctx()))
	g.kv.put("promoted", "")
	g.awaitProblem("not been closed", "without --follow")

	member.Flags = nil
	g.members.restart(member)
	g.awaitProblem("not been closed", "as soon as it can be reached")
	route.Mend()
	g.awaitClosed()
}
