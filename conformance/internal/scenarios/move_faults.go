package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveSourceFaultSpecs cover what happens to a source.
func (s *suite) moveSourceFaultSpecs(from origin) {
	s.moveSpec(from, "seeds again when the source has compacted past the copy", nil, func(m *moving) {
		m.kv.putMany("gone/", 5000, "")
		m.follow()
		watch := m.watches.open(m.client(), currentRevision(m.fixture, m.client())+1)
		m.target.Kill()
		got(m.onSource().Delete(m.ctx(), "gone/", clientv3.WithPrefix()))
		got(m.onSource().Put(m.ctx(), "missed", ""))
		compacted := got(m.onSource().Put(m.ctx(), "new", "")).Header.Revision
		got(m.onSource().Compact(m.ctx(), compacted, clientv3.WithCompactPhysical()))
		must(m.target.Start(m.ctx()))
		gomega.Expect(m.watches.next(watch).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
		m.expectEqual()
		m.check.finish()
	}, withSize(1))

	s.moveSpec(from, "says that the source has lost its quorum, and goes on when it is back", nil, func(m *moving) {
		m.follow()
		m.kv.put("before", "")
		lost := m.source.Members()[:2]
		for _, member := range lost {
			member.Kill()
		}
		m.awaitProblem("no member of the source is usable", "no leader")
		gomega.Expect(rawPut(m, m.target)).To(gomega.MatchError(gomega.ContainSubstring("no member of the source is usable")))
		gomega.Expect(got(m.client().Get(m.ctx(), "before", clientv3.WithSerializable())).Kvs).To(gomega.HaveLen(1))
		refuses(m.try(admin.MoveCutover), "no member of the source is usable")

		must(lost[0].Start())
		m.eventually(func() error { return errorOf(m.client().Put(m.ctx(), "after", "")) }).Should(gomega.Succeed())
		refuses(m.try(admin.MoveCutover), lost[1].ClientURL(), "does not answer", "--force")
		m.step(admin.MoveCutover, "--force")
		m.kv.put("trailed", "")
		m.expectEqual()
	})

	for _, overtaken := range []bool{false, true} {
		text := "keeps its copy when the source is restored from a backup" + when(overtaken, " and then goes past it")
		s.moveSpec(from, text, nil, func(m *moving) { expectRestoreNoticed(m, overtaken) }, withSize(1))
	}

	s.moveSpec(from, "is promoted when the source is lost", nil, func(m *moving) {
		m.follow()
		lease := got(m.onSource().Grant(m.ctx(), 3)).ID
		last := got(m.onSource().Put(m.ctx(), "leased", "", clientv3.WithLease(lease))).Header.Revision
		gomega.Expect(got(m.client().Put(m.ctx(), "kept", "")).Header.Revision).To(gomega.Equal(last + 1))
		current, ahead := m.watches.open(m.client(), last+2), m.watches.open(m.client(), last+3)
		m.source.Kill()
		m.awaitProblem("no member of the source is usable")
		gomega.Expect(succeeds(m.try(admin.MovePromote, "--dry-run"))).To(haveLineWith(fmt.Sprint("revision ", last+1), "missing"))
		m.step(admin.MovePromote)

		raised := m.watches.next(ahead).CompactRevision
		gomega.Expect(raised).To(gomega.BeNumerically(">", last+1_000_000))
		own := m.kv.put("own", "")
		gomega.Expect(m.watches.revisionsThrough(current, own)).To(gomega.HaveEach(gomega.BeNumerically(">", raised)))
		gomega.Expect(m.kv.count("kept")).To(gomega.Equal(1))
		if got(m.client().TimeToLive(m.ctx(), lease)).TTL >= 0 {
			got(m.client().Revoke(m.ctx(), lease))
		}
		gomega.Expect(m.kv.count("leased")).To(gomega.BeZero())
		m.check.finish()
	}, withSize(1))

	s.moveSpec(from, "keeps the history that a source which was away still needs, and slows writes to go back", nil, func(m *moving) {
		m.follow()
		m.step(admin.MoveCutover)
		away := m.source.Members()[0]
		must(away.Stop(m.ctx()))
		m.startLoad(m.target)
		must(m.load.AwaitWrites(m.ctx(), 1000))
		gomega.Expect(errorOf(m.client().Compact(m.ctx(), 500))).To(gomega.MatchError(gomega.ContainSubstring("source still lacks")))
		gomega.Expect(m.awaitProblem("no member of the source is usable").Lag).To(gomega.BeNumerically(">=", 1000))
		must(away.Start())
		must(m.source.AwaitReady(m.ctx()))
		m.step(admin.MoveBack)
		m.finishPlanned()
	}, withSize(1))

	s.moveSpec(from, "keeps the source's revisions when forced, until it has cut over", nil, func(m *moving) {
		m.follow(withSize(1))
		last, only := m.kv.put("followed", ""), m.target.Members()[0]
		flags := only.Flags
		force(m.fixture, only)
		m.awaitFollowing()
		gomega.Expect(m.kv.put("still followed", "")).To(gomega.Equal(last + 1))

		only.Flags = flags
		must(only.Restart(m.ctx()))
		m.step(admin.MoveCutover)
		force(m.fixture, only)
		gomega.Expect(m.awaitProblem(forceFlag).Phase).To(gomega.Equal(admin.MoveDetached))
		gomega.Expect(m.kv.put("own", "")).To(gomega.BeNumerically(">", last+1_000_000))
	}, withSize(1))

	s.moveSpec(from, "gives up the trail before it fills the quota", nil, func(m *moving) {
		const quota = 4 << 20
		m.follow(withSize(1), withFlags(fmt.Sprint("--quota-backend-bytes=", quota)))
		m.step(admin.MoveCutover)
		m.source.Kill()
		var last int64
		for range 38 {
			last = m.kv.put("large", incompressible(quota/40))
		}
		gomega.Expect(m.awaitProblem("quota").Phase).To(gomega.Equal(admin.MoveDetached))
		got(m.client().Compact(m.ctx(), last))
		refuses(m.try(admin.MoveFinalize), "cannot be checked or fenced", "--force")
		m.step(admin.MoveFinalize, "--force")
	}, withSize(1))
}

// restoreSource replaces the data of a source of one member, which keeps its IDs if
// it is etcd. The flags are for Rung.
func restoreSource(m *moving, backup string, flags ...string) {
	ginkgo.GinkgoHelper()
	m.source.Kill()
	member := m.source.Members()[0]
	must(member.Wipe())
	if m.etcd == "" {
		succeeds(m.backups.tryRestore(member, backup, flags...))
	} else {
		succeeds(got(member.Offline(m.ctx(), got(faults.Etcdutl(m.EtcdBinaries)), slices.Concat([]string{"snapshot", "restore", backup}, member.IdentityFlags())...)))
	}
	must(m.source.Start(m.ctx()))
}

func expectRestoreNoticed(m *moving, overtaken bool) {
	m.kv.put("backed up", "")
	backup := m.backups.save()
	m.follow()
	m.kv.put("only in the copy", "")
	watch := m.watches.open(m.client(), 0)
	if overtaken {
		m.target.Kill()
	}
	restoreSource(m, backup)
	if overtaken {
		for range 200 {
			got(m.onSource().Put(m.ctx(), "after the restore", ""))
		}
		for _, member := range m.target.Members() {
			must(member.Start())
		}
	}

	cause := []string{"restore from a backup"}
	if m.etcd == "" {
		cause = []string{"another cluster"}
	} else if overtaken {
		cause = []string{"differs from the source"}
	}
	gomega.Expect(m.awaitPhase(admin.MoveDiverged).Problems).To(gomega.ContainElement(haveLineWith(cause...)))
	m.expectStoodDown(1)
	m.admin.awaitIdle(m.newest()) // the advice names a member that is still starting first
	gomega.Expect(succeeds(m.ctl.run("status"))).To(haveLineWith("Next", "move promote", "move reseed"))
	refuses(m.try(admin.MoveCutover), "not possible", "diverged")

	if overtaken {
		m.step(admin.MovePromote)
		gomega.Expect(m.kv.count("only in the copy")).To(gomega.Equal(1))
	} else {
		gomega.Expect(m.watches.next(watch).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
		m.step(admin.MoveReseed)
		m.awaitFollowing()
		m.kv.put("followed again", "")
		m.expectEqual()
	}
	m.check.finish()
}

// moveKillSpecs kill a member of the target at each step of a move.
func (s *suite) moveKillSpecs(from origin) {
	for _, at := range []cluster.Step{cluster.MovePiece, cluster.MoveStaged} {
		s.moveSpec(from, "copies everything although its leader is killed at "+string(at), nil, func(m *moving) {
			m.kv.putMany("seeded/", 1000, incompressible(4<<10))
			m.startLoad(m.source)
			m.createTarget()
			for _, member := range m.target.Members() {
				must(member.Arm(at))
				must(member.Start())
			}
			if at == cluster.MoveStaged {
				m.awaitFollowing()
				m.cluster = m.source
				writeLargeRevisions(m, "staged/")
				m.cluster = m.target
			}
			reviveTripped(m)
			m.awaitFollowing()
			m.finishPlanned()
		}, withSize(1))
	}

	steps := []admin.MoveStep{admin.MoveCutover, admin.MoveBack, admin.MoveCutover, admin.MoveFinalize}
	for _, kill := range []struct {
		at cluster.Step
		// during counts in steps.
		during int
	}{
		{cluster.MoveHolding, 0}, {cluster.MovePromised, 0}, {cluster.MoveFenced, 0}, {cluster.MoveOwned, 0},
		{cluster.MoveReplayed, 1}, {cluster.MoveHolding, 1}, {cluster.MoveDrained, 1}, {cluster.MoveReturned, 1},
		{cluster.MoveDetached, 3},
	} {
		s.moveSpec(from, fmt.Sprintf("loses nothing when a member is killed at %s in %s", kill.at, steps[kill.during]), nil, func(m *moving) {
			m.follow()
			m.startLoad(m.target)
			for i, step := range steps {
				if i == kill.during {
					victim := m.leader()
					if kill.at == cluster.MovePromised {
						victim = m.leaderLast()[0]
					}
					must(victim.Arm(kill.at))
					interrupted := m.ctl.start("move", string(step))
					reviveTripped(m)
					ginkgo.GinkgoWriter.Println(got(interrupted.Wait(m.ctx())))
				}
				if step == admin.MoveFinalize && i != kill.during {
					m.check.finish()
					m.expectEqual()
				}
				m.insist(step)
			}
			m.check.finish()
			gomega.Expect(errorOf(m.onSource().Put(m.ctx(), "stray", ""))).To(gomega.MatchError(rpctypes.ErrCorrupt))
		}, withSize(1))
	}

	s.moveSpec(from, "lifts the fence although a lease has run out under it", nil, func(m *moving) {
		m.follow(withSize(1))
		member, id := m.leader(), got(m.client().Grant(m.ctx(), 4)).ID
		got(m.client().KeepAlive(m.specContext, id))
		must(member.Arm(cluster.MoveOwned))
		interrupted := m.ctl.start("move", string(admin.MoveCutover))
		m.members.awaitFailpoint(member)
		left := func() int64 { return got(m.onSource().TimeToLive(m.ctx(), id)).TTL }
		m.eventually(left).Should(gomega.BeNumerically("<=", 0))
		// The time is rounded down.
		gomega.Consistently(left, "1s").Should(gomega.BeNumerically("<=", 0))
		m.members.restart(member)
		got(interrupted.Wait(m.ctx()))
		m.insist(admin.MoveBack)
		m.expectEqual()
	}, withSize(1))

	s.moveSpec(from, "aborts a cut-over for which a member does not promise", nil, expectAbortWithoutPromise, withSize(1))
}

// insist is repeat, followed by some of the load's writes.
func (m *moving) insist(step admin.MoveStep) {
	ginkgo.GinkgoHelper()
	m.repeat(step)
	m.load.awaitTraffic()
}

// repeat runs a step until it is taken, as an operator does after a fault.
func (m *moving) repeat(step admin.MoveStep, flags ...string) {
	ginkgo.GinkgoHelper()
	m.eventually(func() cluster.Exit {
		exit := m.try(step, flags...)
		ginkgo.GinkgoWriter.Print(exit.Output)
		return exit
	}).Should(gomega.HaveField("Code", 0))
}

// reviveTripped waits for a member to die at its failpoint, disarms the others, and
// starts every member that is down.
func reviveTripped(m *moving) {
	ginkgo.GinkgoHelper()
	m.eventually(m.target.Running).ShouldNot(gomega.HaveLen(len(m.target.Members())))
	for _, member := range m.target.Members() {
		must(member.Disarm())
		if member.Tripped() {
			m.members.awaitFailpoint(member)
			must(member.Start())
		}
	}
}

// expectAbortWithoutPromise has a member stop between the checks and its promise.
func expectAbortWithoutPromise(m *moving) {
	m.follow()
	silent := m.leaderLast()[0]
	silent.Kill()
	refuses(m.try(admin.MoveCutover), silent.Name, "does not answer")
	m.members.restart(silent)

	m.startLoad(m.target)
	silent = m.leaderLast()[0]
	others := slices.DeleteFunc(m.target.Endpoints(), func(url string) bool { return url == silent.ClientURL() })
	must(m.clients.To(m.ctx(), m.load.Load, others...))
	must(silent.Arm(cluster.MoveDraining))
	report := got(m.admin.on(m.leader()).Move(m.ctx(), admin.MoveRequest{Step: admin.MoveCutover}))
	gomega.Expect(report.Blockers).To(gomega.ConsistOf(haveLineWith("aborted", "no promise", silent.Name)), "a cut-over went on without a promise")
	m.load.awaitTraffic()
	gomega.Expect(got(m.onSource().AlarmList(m.ctx())).Alarms).To(gomega.BeEmpty())
	reviveTripped(m)
	m.insist(admin.MoveCutover)
	m.finishPlanned()
}
