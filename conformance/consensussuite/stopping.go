package consensussuite

import (
	"errors"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

var stoppingSpecs = []spec{
	{"refuses to start with a bad configuration", func(c *cluster) {
		for _, spoil := range []func(*consensus.Config){
			func(cfg *consensus.Config) { cfg.ID = 0 },
			func(cfg *consensus.Config) { cfg.Machine = nil },
			func(cfg *consensus.Config) { cfg.Heartbeat = 0 },
			func(cfg *consensus.Config) { cfg.Election = cfg.Heartbeat },
			func(cfg *consensus.Config) { cfg.Log = newMemoryLog(c.checker, logState{}, 0) },
		} {
			cfg := c.initialMembers(1, noElections)[0].config()
			spoil(&cfg)
			c.Expect(c.driver.Start(cfg)).Error().To(HaveOccurred())
		}
	}},

	{"ends the calls in flight, and refuses later ones", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		c.checker.expectReconfiguration()
		follower := c.members(leader)[0]
		c.isolate(leader)
		last := leader.log.Bounds().Last
		calls := []<-chan error{
			c.readInBackground(leader),
			inBackground(func() error { return leader.Reconfigure(c.ctx, 4, consensus.Learner) }),
		}
		c.until("the change is in the log", func() bool { return leader.log.Bounds().Last > last })
		calls = append(calls, inBackground(func() error { return leader.Transfer(c.ctx, follower.id) }))
		c.until("the transfer has begun", func() bool { return errors.Is(leader.Propose([]byte("probe")), consensus.ErrNotLeader) })
		leader.stop()
		for _, call := range calls {
			c.Expect(c.result(call)).To(MatchError(consensus.ErrStopped))
		}
		c.Expect(leader.Propose([]byte("late"))).To(MatchError(consensus.ErrStopped))
		c.Expect(leader.ReadIndex(c.ctx)).Error().To(MatchError(consensus.ErrStopped))
		c.Expect(leader.Compact(c.ctx, 1)).To(MatchError(consensus.ErrStopped))
		c.Expect(leader.Stop()).To(Succeed())
	}},

	{"stops while its requests go unanswered", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		for _, m := range c.members(leader) {
			c.network.link(leader.id, m.id).held.shut()
		}
		c.Expect(leader.Propose([]byte("held"))).To(Succeed())
		c.until("a request is held", c.network.link(leader.id, c.members(leader)[0].id).held.busy)
		leader.stop()
	}},

	{"stops at either end of a stalled snapshot", func(c *cluster) {
		leader, behind := c.leaveBehind()
		leader.machine.stallSnapshots.Store(true)
		behind.start()
		c.until("a snapshot arrives", func() bool { return behind.machine.stages.Load() > 0 })
		behind.stop()
		behind = behind.restart()
		c.until("a snapshot arrives", func() bool { return behind.machine.stages.Load() > 0 })
		leader.stop()
	}},

	{"waits for Apply before it returns", func(c *cluster) {
		m := c.bootstrap(1, noElections)
		m.machine.applies.shut()
		c.Expect(m.Propose([]byte("slow"))).To(Succeed())
		c.until("the member is applying", m.machine.applies.busy)
		stopped := inBackground(m.Stop)
		c.never("Stop returns first", func() bool { return len(stopped) > 0 })
		m.machine.applies.open()
		c.Expect(c.result(stopped)).To(Succeed())
	}},

	{"stops at any moment after it starts", func(c *cluster) {
		m := c.bootstrap(1, noElections)
		defer c.load()()
		for turn := range 50 {
			m.stop()
			m = m.restart()
			if turn%5 == 0 {
				c.write()
			}
		}
	}},

	{"reports a follower's failed log, and acknowledges nothing further", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		followers := c.members(leader)
		followers[0].stop()
		followers[1].log.failWrites.Store(true)
		c.Expect(leader.Propose([]byte("doomed"))).To(Succeed())
		c.awaitFailure(followers[1])
		read := c.readInBackground(leader)
		c.never("the failed member counts", func() bool { return len(read) > 0 || leader.machine.has("doomed") })
	}},

	{"reports a leader's failed log, and gives way", func(c *cluster) {
		leader := c.bootstrap(3, fastElections)
		leader.log.failWrites.Store(true)
		c.write()
		c.awaitFailure(leader)
		c.converge(leader)
	}},

	{"reports a vote that it cannot store", func(c *cluster) {
		initialMembers := c.initialMembers(2, noElections)
		initialMembers[0].start().log.failWrites.Store(true)
		initialMembers[1].start()
		c.awaitFailure(initialMembers[0])
		c.never("an unstored vote counts", func() bool { return c.latestLeader() != nil })
	}},

	{"reports a log that it cannot read", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		follower := c.members(leader)[0]
		follower.log.failReads.Store(true)
		c.write()
		c.awaitFailure(follower)
	}},

	{"reports a failed Apply", func(c *cluster) {
		m := c.bootstrap(1, noElections)
		m.machine.failApply.Store(true)
		c.Expect(m.Propose([]byte("doomed"))).To(Succeed())
		c.awaitFailure(m)
	}},

	{"reports a failed Install", func(c *cluster) {
		_, behind := c.leaveBehind()
		behind.machine.failInstall.Store(true)
		c.awaitFailure(behind.start())
	}},

	{"survives messages that it cannot decode", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		stranger := endpoint{c.network, 9}
		for _, m := range c.members() {
			for _, garbage := range [][]byte{nil, {0}, {1}, []byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff")} {
				stranger.Send(m.id, garbage)
				c.Expect(stranger.Call(c.ctx, m.id, garbage)).Error().To(HaveOccurred())
			}
			stream, err := stranger.Stream(c.ctx, m.id)
			c.Expect(err).NotTo(HaveOccurred())
			c.Expect(stream.Close()).To(Succeed())
		}
		c.converge()
		c.Expect(leader.leads()).To(BeTrue())
	}},
}

func (c *cluster) awaitFailure(m *member) {
	c.until("OnFailure is called", func() bool { return m.failure.Load() != nil })
	c.Expect(*m.failure.Load()).To(MatchError(errInjected))
	c.Expect(m.Propose([]byte("late"))).To(MatchError(consensus.ErrStopped))
	c.Expect(m.leads()).To(BeFalse())
}
