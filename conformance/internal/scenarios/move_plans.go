package scenarios

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveSeeds run in the long matrix, beside those of [Subject.Seeds].
var moveSeeds = []uint64{1, 2, 3, 4}

// movePlanSpecs put a random fault into every phase and every step of a move, and end with
// the loss of all of Rung.
func (s *suite) movePlanSpecs(origins []origin) {
	register := func(seed uint64, remark string, labels ginkgo.Labels) {
		// The matrix gives a combination every fourth seed.
		from := origins[(seed+seed/4)%uint64(len(origins))]
		random := rand.New(rand.NewPCG(seed, 0))
		options := []option{withProxies}
		if seed%3 == 0 {
			options = append(options, withAuth)
		}
		s.moveSpec(from, fmt.Sprintf("survives the move plan of seed %d%s", seed, remark), labels, func(m *moving) {
			m.seed = seed
			(&movePlan{watchedMove: watchMove(m), random: random}).run(options)
		}, options...)
	}
	for _, seed := range moveSeeds {
		register(seed, "", nil)
	}
	for _, seed := range s.Seeds {
		register(seed, ", on request", tags(Plans))
	}
}

type movePlan struct {
	*watchedMove
	random *rand.Rand
}

func (p *movePlan) run(options []option) {
	p.kv.putMany("seeded/", 2000, incompressible(2<<10))
	p.startLoad(p.source)
	p.startTarget(options...)
	p.strike(nil)
	p.awaitFollowing()
	p.moveClients(p.source, p.target)
	p.strike(nil)
	p.moveClients(p.target)

	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack, admin.MoveCutover, admin.MoveBack} {
		running := p.begin(step)
		p.awaitCriticalPart(step, running)
		p.strike(running)
		ginkgo.GinkgoWriter.Println(got(running.Wait(p.ctx())))
		if p.lostTrail() {
			return
		}
		p.complete(step)
		p.strike(nil)
		if p.lostTrail() {
			return
		}
	}
	p.loseRung(outages[p.random.IntN(len(outages))], p.random.IntN(2) == 0)
}

// awaitCriticalPart returns once the leader has finished the checks, so that the
// fault falls on or near the time in which writes are held.
func (p *movePlan) awaitCriticalPart(step admin.MoveStep, running *cluster.Process) {
	ginkgo.GinkgoHelper()
	leader := p.leader()
	logged, taking := len(leader.Log()), haveLineWith("taking a step", string(step))
	p.eventually(func() bool { return running.Exited() || got(taking.Match(leader.Log()[logged:])) }).WithPolling(time.Millisecond).Should(gomega.BeTrue())
}

// strike injects one fault into either cluster, or into rungctl, and heals it.
func (p *movePlan) strike(rungctl *cluster.Process) {
	ginkgo.GinkgoHelper()
	delay := time.Duration(p.random.IntN(40)) * time.Millisecond
	length := time.Duration(100+p.random.IntN(900)) * time.Millisecond
	side, name := p.target, "target"
	if p.random.IntN(3) == 0 {
		side, name = p.source, "source"
	}
	victim, kind := side.Members()[p.random.IntN(3)], p.random.IntN(6)
	if p.random.IntN(2) == 0 {
		victim = got(side.Leader(p.ctx()))
	}
	last := func(what string) {
		ginkgo.By(fmt.Sprintf("%s %s of the %s for %s", what, victim, name, length))
		time.Sleep(length)
	}

	time.Sleep(delay)
	switch {
	case kind == 0:
		victim.Pause()
		last("pausing")
		victim.Resume()
	case kind == 1:
		must(side.Isolate(victim))
		last("isolating")
		side.Heal()
	case kind == 2:
		ginkgo.By(fmt.Sprintf("making %s the leader of the %s", victim, name))
		got(side.Leader(p.ctx()))
		must(side.AwaitReady(p.ctx()))
		must(side.MoveLeader(p.ctx(), victim))
	case kind == 3 && rungctl != nil:
		ginkgo.By("killing rungctl")
		rungctl.Kill()
	case kind == 4 && side == p.target:
		side.Kill()
		last("killing all members with")
	default:
		victim.Kill()
		last("killing")
	}
	p.revive(side)
	p.load.awaitTraffic()
}

// lostTrail ends the spec if a fault has cost the way back, which a request that
// reaches the source late can do. Clients must still have lost nothing.
func (p *movePlan) lostTrail() bool {
	ginkgo.GinkgoHelper()
	status := p.await("a lasting phase", func(s *admin.MoveStatus) bool {
		return s.Phase != admin.MoveCuttingOver && s.Phase != admin.MoveReturning
	})
	if status.Phase != admin.MoveDetached {
		return false
	}
	ginkgo.AddReportEntry("Lost the trail", status.Problems)
	p.complete(admin.MoveFinalize)
	p.finish()
	return true
}
