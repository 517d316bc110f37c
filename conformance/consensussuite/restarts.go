package consensussuite

import (
	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

// restartSpecs crash members whose state machines have synced nothing, so that
// only their logs can tell them the configuration.
var restartSpecs = []spec{
	{"elects a leader among two of three voters that crash after a promotion", func(c *cluster) {
		first := c.bootstrap(1, noElections)
		for id := consensus.ID(2); id <= 3; id++ {
			c.join(id, noElections, first.machine.current(), consensus.Voter)
			c.untilApplied(id, consensus.Voter, c.members()...)
		}
		c.crashAllAndRestart(c.members(first)...)
		c.converge()
	}},

	{"elects a leader among two of three voters that crash after a removal", func(c *cluster) {
		leader := c.bootstrap(4, noElections)
		removed := c.members(leader)[0]
		c.reconfigure(removed.id, consensus.Absent)
		c.untilApplied(removed.id, consensus.Absent, c.members(removed)...)
		c.crashAllAndRestart(c.members(leader, removed)...)
		c.converge()
	}},

	{"elects a leader among two of three voters, of which one got the promotion in a snapshot", func(c *cluster) {
		leader := c.bootstrap(2, noElections)
		copied := leader.machine.current()
		c.reconfigure(3, consensus.Learner)
		c.reconfigure(3, consensus.Voter)
		leader.compact()
		joiner := c.prepare(3, noElections, copied, logState{}).start()
		c.untilApplied(joiner.id, consensus.Voter, c.members()...)
		c.Expect(joiner.machine.installs.Load()).To(BeEquivalentTo(1))
		c.crashAllAndRestart(c.members(leader)...)
		c.converge()
	}},

	{"elects a leader when the voter with the longest log does not know that its promotion committed", func(c *cluster) {
		leader := c.bootstrap(2, noElections)
		other := c.members(leader)[0]
		joiner := c.join(3, noElections, leader.machine.current(), consensus.Learner)
		c.converge()
		c.reconfigure(joiner.id, consensus.Voter)
		c.untilApplied(joiner.id, consensus.Voter, c.members()...)
		other.crash()
		c.write()
		leader.crash()
		joiner.crash()

		// Both entries could have reached it before the first was committed.
		log := joiner.log.afterRestart()
		log.hard.Commit = min(log.hard.Commit, joiner.machine.Position().Configuration.Index-1)
		c.prepare(joiner.id, joiner.timers, joiner.machine.afterRestart(), log).start()
		other.restart()
		c.converge()
	}},

	{"goes on beside a follower that has lost entries which it acknowledged", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		follower := c.members(leader)[0]
		follower.stop()
		state, log := follower.machine.afterRestart(), follower.log.afterRestart()
		follower = follower.restart()
		c.converge()
		// The leader must have counted it.
		other := c.members(leader, follower)[0]
		other.stop()
		c.converge()
		other.restart()
		follower.stop()

		follower = c.prepare(follower.id, follower.timers, state, log)
		follower.reverted = true
		follower.start()
		command := c.write(follower)
		c.until("the follower fails or catches up", func() bool { return follower.failure.Load() != nil || follower.machine.has(command) })
		if failure := follower.failure.Load(); failure != nil {
			c.Expect(*failure).To(MatchError(consensus.ErrLostEntries))
		}
		c.converge(follower)
		c.Expect(leader.leads()).To(BeTrue())
	}},
}

// untilApplied waits until members have applied a change, and writes nothing after it.
func (c *cluster) untilApplied(id consensus.ID, role consensus.Role, members ...*member) {
	for _, m := range members {
		c.until("a member has applied the change", func() bool { return m.role(id) == role })
	}
}

// crashAllAndRestart crashes every member, and restarts the given ones.
func (c *cluster) crashAllAndRestart(members ...*member) {
	for _, m := range c.members() {
		c.isolate(m)
	}
	for _, m := range c.members() {
		m.crash()
	}
	c.network.heal()
	for _, m := range members {
		m.restart()
	}
}
