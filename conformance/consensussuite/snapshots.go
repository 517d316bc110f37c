package consensussuite

import (
	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

var snapshotSpecs = []spec{
	{"cuts the log through its last entry, and goes on from there", func(c *cluster) {
		c.bootstrap(3, noElections)
		for range 2 {
			for _, m := range c.members() {
				m.compact()
				c.Expect(m.log.Bounds().Base).To(Equal(m.log.Bounds().Last))
			}
			c.converge()
		}
		members := c.members()
		for _, m := range members {
			m.compact()
			m.crash()
		}
		for _, m := range members {
			m.restart()
		}
		c.converge()
	}},

	{"cuts the log right after a restart, without a leader, and after an election", func(c *cluster) {
		c.bootstrap(3, noElections)
		members := c.members()
		for _, m := range members {
			m.machine.sync()
			m.stop()
		}
		members[0].restart().compact()
		members[1].restart()
		c.readEverywhere()
		for _, m := range c.members() {
			m.compact()
		}
		members[2].restart()
		c.converge()
	}},

	{"refuses to cut past the position, and ignores a cut below the base", func(c *cluster) {
		m := c.bootstrap(1, noElections)
		c.Expect(m.Compact(c.ctx, m.machine.Position().Index+1)).To(MatchError(consensus.ErrInvalid))
		m.compact()
		c.Expect(m.Compact(c.ctx, 1)).To(Succeed())
		c.converge()
	}},

	{"catches a member up with one snapshot, after which it can lead and restart", func(c *cluster) {
		leader, behind := c.leaveBehind()
		behind.start()
		c.until("the idle member has the snapshot", func() bool { return behind.machine.installs.Load() > 0 })
		c.converge()
		c.Expect(behind.machine.installs.Load()).To(BeEquivalentTo(1))
		c.Expect(leader.Transfer(c.ctx, behind.id)).To(Succeed())
		c.converge()
		c.Expect(behind.Transfer(c.ctx, leader.id)).To(Succeed())
		behind.crash()
		behind.restart()
		c.converge()
	}},

	{"carries changes of configuration in a snapshot", func(c *cluster) {
		leader, behind := c.leaveBehind()
		other := c.members(leader)[0]
		c.join(4, noElections, leader.machine.current(), consensus.Voter)
		c.reconfigure(other.id, consensus.Absent)
		other.stop()
		leader.compact()
		behind.start()
		c.converge()
		// It can now commit only with a voter that it learned of that way.
		c.Expect(leader.Transfer(c.ctx, behind.id)).To(Succeed())
		leader.stop()
		c.converge()
	}},

	{"replaces a divergent tail that is longer than the snapshot", func(c *cluster) {
		old := c.isolateWithUncommittedTail()
		for _, m := range c.members(old) {
			m.compact()
		}
		c.network.heal()
		c.until("the old leader has a snapshot", func() bool { return old.machine.installs.Load() > 0 })
		for range 3 {
			c.converge()
		}
		c.Expect(old.machine.has(strandedCommand)).To(BeFalse())
		c.makeLeader(old)
		c.converge()
	}},

	{"recovers from a crash between Install and the reset of the log", func(c *cluster) {
		old := c.isolateWithUncommittedTail()
		for _, m := range c.members(old) {
			m.compact()
		}
		old.machine.installed.shut()
		c.network.heal()
		c.until("the snapshot is installed", old.machine.installed.busy)
		old.crash()
		old = old.restart()
		c.converge()
		c.Expect(old.machine.has(strandedCommand)).To(BeFalse())
	}},

	{"does not install while it applies", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		slow := c.members(leader)[0]
		slow.machine.applies.shut()
		c.write()
		c.until("the member is applying", slow.machine.applies.busy)
		c.isolate(slow)
		for range 3 {
			c.write()
		}
		leader.compact()
		c.network.heal()
		c.until("a snapshot arrives", func() bool { return slow.machine.stages.Load() > 0 })
		c.never("Install overtakes Apply", func() bool { return slow.machine.installs.Load() > 0 })
		slow.machine.applies.open()
		c.converge()
	}},

	{"keeps a snapshot open until its receiver has installed it", func(c *cluster) {
		leader, behind := c.leaveBehind()
		behind.machine.installed.shut()
		behind.start()
		c.until("the snapshot is being installed", behind.machine.installed.busy)
		c.never("the sender closes it", func() bool { return leader.machine.open.Load() == 0 })
		behind.machine.installed.open()
		c.converge()
	}},

	{"tries again when staging fails", func(c *cluster) {
		_, behind := c.leaveBehind()
		behind.machine.failStage.Store(true)
		behind.start()
		c.until("staging has failed twice", func() bool { return behind.machine.stages.Load() >= 2 })
		behind.machine.failStage.Store(false)
		c.converge()
	}},

	{"catches a member up while the log is written and cut", func(c *cluster) {
		leader, behind := c.leaveBehind()
		defer c.load()()
		behind.start()
		for range 30 {
			c.write()
			leader.compact()
		}
		c.converge()
	}},
}

// leaveBehind returns the leader of three members, and one that has not
// started again and needs entries which both the others have cut.
func (c *cluster) leaveBehind() (leader, behind *member) {
	leader = c.bootstrap(3, noElections)
	behind = c.members(leader)[0]
	behind.stop()
	for range 3 {
		c.converge()
	}
	for _, m := range c.members() {
		m.compact()
	}
	return leader, behind.nextRun()
}
