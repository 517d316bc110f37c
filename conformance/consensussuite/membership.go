package consensussuite

import (
	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

var membershipSpecs = []spec{
	{"adds a member from a copied state whose configuration lacks it", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		copied := leader.machine.current()
		c.write()
		joiner := c.join(4, noElections, copied, consensus.Learner)
		c.converge()
		c.Expect(joiner.role(joiner.id)).To(Equal(consensus.Learner))
		c.Expect(joiner.machine.installs.Load()).To(BeZero(), "snapshots where the log would do")
	}},

	{"adds a member from a state older than the log's base", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		copied := leader.machine.current()
		c.write()
		leader.compact()
		joiner := c.join(4, noElections, copied, consensus.Learner)
		c.converge()
		c.Expect(joiner.role(joiner.id)).To(Equal(consensus.Learner))
		c.Expect(joiner.machine.installs.Load()).To(BeEquivalentTo(1))
	}},

	{"adds a member that starts later, from a state ahead of the leader's record of it", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		c.reconfigure(4, consensus.Learner)
		for range 5 {
			c.write()
		}
		joiner := c.prepare(4, noElections, leader.machine.current(), logState{}).start()
		c.converge()
		c.Expect(joiner.machine.installs.Load()).To(BeZero(), "snapshots where the log would do")
	}},

	{"counts a promoted member, also after a restart", func(c *cluster) {
		first := c.bootstrap(1, noElections)
		second := c.join(2, noElections, first.machine.current(), consensus.Voter)
		c.converge()
		second.crash()
		c.Expect(first.Propose([]byte("waiting"))).To(Succeed())
		c.never("one of two voters commits", func() bool { return first.machine.has("waiting") })
		first.machine.sync()
		first.crash()
		first = first.restart()
		c.never("one of two voters leads", first.leads)
		second.restart()
		c.converge()
	}},

	{"elects a voter with the vote of a member that has never heard of it", func(c *cluster) {
		first := c.bootstrap(3, fastElections)
		second, absent := c.members(first)[0], c.members(first)[1]
		absent.crash()
		joiner := c.join(4, fastElections, first.machine.current(), consensus.Voter)
		c.converge()
		c.reconfigure(second.id, consensus.Absent)
		c.converge(second)
		second.stop()
		first.crash()
		absent = absent.restart()
		c.converge()
		c.Expect(absent.role(joiner.id)).To(Equal(consensus.Voter))
	}},

	{"never elects a learner", func(c *cluster) {
		leader := c.bootstrap(1, fastElections)
		learner := c.join(2, fastElections, leader.machine.current(), consensus.Learner)
		c.converge()
		leader.stop()
		c.Consistently(learner.leads, 4*fastElections.election, pollInterval).Should(BeFalse())
	}},

	{"stops counting removed members, running or not", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		followers := c.members(leader)
		followers[0].crash()
		c.reconfigure(followers[0].id, consensus.Absent)
		c.reconfigure(followers[1].id, consensus.Absent)
		c.isolate(leader)
		c.converge(followers[1])
		c.Expect(leader.read(c.ctx)).Error().NotTo(HaveOccurred())
	}},

	{"lets each leader remove itself and hand over, without a timer", func(c *cluster) {
		c.growWithoutTimers()
		var removed []*member
		for range 2 {
			leader := c.leader(removed...)
			c.Expect(leader.Reconfigure(c.ctx, leader.id, consensus.Absent)).To(Succeed())
			c.Expect(leader.role(leader.id)).To(Equal(consensus.Absent))
			removed = append(removed, leader)
			c.converge(removed...)
			c.Expect(leader.Propose([]byte("refused"))).To(MatchError(consensus.ErrNotLeader))
			c.Expect(leader.read(c.ctx)).Error().To(MatchError(consensus.ErrNotLeader))
		}
	}},

	{"lets each leader remove itself under load", func(c *cluster) {
		c.syncLatency = pollInterval
		c.bootstrap(7, noElections)
		defer c.load()()
		for range 6 {
			leader := c.leader()
			c.reconfigure(leader.id, consensus.Absent)
			c.converge(leader)
			leader.stop()
		}
	}},

	{"elects a leader after one of two voters was cut off as it removed itself", func(c *cluster) {
		leaving := c.bootstrap(2, noElections)
		other := c.members(leaving)[0]
		c.isolate(leaving)
		c.leaveRemovalUncommitted(leaving, leaving.id)
		other.stop()
		c.network.heal()

		leaving = leaving.nextRun()
		leaving.machine.applies.shut()
		leaving.start()
		other.restart()
		c.leader()
		// An entry after its removal could give the removed member the longest log,
		// and then no remaining voter could win its vote.
		c.Expect(leaving.Propose([]byte("refused"))).To(MatchError(consensus.ErrNotLeader))
		leaving.machine.applies.open()
		c.write(leaving)
	}},

	{"elects a leader after one was lost that could reach only the voter it was removing", func(c *cluster) {
		leader := c.bootstrap(4, noElections)
		survivors := c.members(leader)
		c.isolate(leader, survivors[0])
		c.leaveRemovalUncommitted(leader, survivors[0].id)
		for _, m := range survivors {
			m.stop()
		}
		c.network.heal()
		for _, m := range survivors {
			m.restart()
		}
		c.write()
	}},

	{"refuses invalid changes and ignores idle ones", func(c *cluster) {
		leader := c.bootstrap(1, noElections)
		before := leader.machine.Position().Configuration
		c.Expect(leader.Reconfigure(c.ctx, leader.id, consensus.Absent)).To(MatchError(consensus.ErrInvalid))
		c.Expect(leader.Reconfigure(c.ctx, leader.id, consensus.Learner)).To(MatchError(consensus.ErrInvalid))
		c.Expect(leader.Reconfigure(c.ctx, 2, consensus.Voter)).To(MatchError(consensus.ErrInvalid))
		c.Expect(leader.Reconfigure(c.ctx, 0, consensus.Learner)).To(MatchError(consensus.ErrInvalid))
		c.Expect(leader.Reconfigure(c.ctx, leader.id, consensus.Voter)).To(Succeed())
		c.Expect(leader.Reconfigure(c.ctx, 2, consensus.Absent)).To(Succeed())
		c.converge()
		c.Expect(leader.machine.Position().Configuration).To(Equal(before))
	}},

	{"takes one change at a time", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		c.checker.expectReconfiguration()
		c.isolate(leader)
		last := leader.log.Bounds().Last
		first := inBackground(func() error { return leader.Reconfigure(c.ctx, 4, consensus.Learner) })
		c.until("the first change is in the log", func() bool { return leader.log.Bounds().Last > last })
		c.Expect(leader.Reconfigure(c.ctx, 5, consensus.Learner)).To(MatchError(consensus.ErrBusy))
		c.network.heal()
		c.Expect(c.result(first)).To(Succeed())
		c.Expect(leader.machine.Position().Configuration.Learners).To(ConsistOf(consensus.ID(4)))
	}},

	{"replaces every founder under load", func(c *cluster) {
		c.syncLatency = pollInterval
		c.bootstrap(3, noElections)
		defer c.load()()
		for _, founder := range c.members() {
			c.join(founder.id+3, noElections, founder.machine.current(), consensus.Voter)
			c.converge()
			c.reconfigure(founder.id, consensus.Absent)
			c.converge(founder)
			founder.stop()
			c.leader().compact()
		}
		c.converge()
		c.Expect(c.leader().machine.Position().Configuration.Voters).To(Equal([]consensus.ID{4, 5, 6}))
	}},
}

// leaveRemovalUncommitted has a leader that cannot reach a majority begin to remove a
// member, and stops it.
func (c *cluster) leaveRemovalUncommitted(leader *member, id consensus.ID) {
	c.checker.expectReconfiguration()
	last := leader.log.Bounds().Last
	removal := inBackground(func() error { return leader.Reconfigure(c.ctx, id, consensus.Absent) })
	c.until("the removal is in the log", func() bool { return leader.log.Bounds().Last > last })
	c.never("the removal ends", func() bool { return len(removal) > 0 })
	leader.stop()
	c.Expect(c.result(removal)).NotTo(Succeed())
}
