package consensussuite

import (
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

var replicationSpecs = []spec{
	{"elects a sole voter and commits without a timer", func(c *cluster) {
		m := c.bootstrap(1, noTimers)
		m.stop()
		m.restart()
		c.converge()
	}},

	{"reports one leader everywhere, in Status and to OnLeader", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		want := consensus.Status{Leader: leader.id, Term: leader.Status().Term}
		for _, m := range c.members() {
			c.Expect(m.Status()).To(And(HaveField("Leader", want.Leader), HaveField("Term", want.Term)))
			c.Expect(m.Status().Commit).To(BeNumerically(">=", c.checker.lastApplied()))
			c.Expect(m.announced.Load()).To(HaveValue(Equal(want)))
		}
	}},

	{"applies every accepted proposal once, in order, and as a command record", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		before := len(leader.machine.current().Events)
		var want []string
		for range 500 {
			command := c.newCommand()
			want = append(want, command)
			c.until("the leader takes a proposal", func() bool { return leader.Propose([]byte(command)) == nil })
		}
		c.converge()
		for _, m := range c.members() {
			events := m.machine.current().Events[before:]
			c.Expect(events).To(HaveLen(len(want) + 1))
			for i, command := range want {
				c.Expect(events[i].Command).To(Equal(command))
			}
			c.Expect(m.log.Records(events[0].Index, events[0].Index+1, 0)).To(HaveExactElements(
				And(HaveField("Kind", consensus.KindCommand), HaveField("Data", []byte(want[0])))))
		}
	}},

	{"refuses a follower's requests and an empty command", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		follower := c.members(leader)[0]
		c.Expect(follower.Propose([]byte("refused"))).To(MatchError(consensus.ErrNotLeader))
		c.Expect(follower.ReadIndex(c.ctx)).Error().To(MatchError(consensus.ErrNotLeader))
		c.Expect(follower.Reconfigure(c.ctx, 9, consensus.Learner)).To(MatchError(consensus.ErrNotLeader))
		c.Expect(follower.Transfer(c.ctx, follower.id)).To(MatchError(consensus.ErrNotLeader))
		c.Expect(leader.Propose(nil)).To(MatchError(consensus.ErrInvalid))
		c.converge()
		c.Expect(leader.machine.has("refused")).To(BeFalse())
	}},

	{"tells followers of a commit without a timer", func(c *cluster) {
		c.growWithoutTimers()
		for range 20 {
			c.converge()
		}
	}},

	{"commits only what a majority has synced", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		followers := c.members(leader)
		for _, m := range followers {
			m.log.syncs.shut()
		}
		c.Expect(leader.Propose([]byte("held"))).To(Succeed())
		c.never("one disk commits", func() bool { return leader.machine.has("held") })
		followers[0].log.syncs.open()
		c.until("two disks commit", func() bool { return leader.machine.has("held") })
		c.never("a member applies before it syncs", func() bool { return followers[1].machine.has("held") })
	}},

	{"answers ErrBusy instead of waiting for a stalled disk", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		for _, m := range c.members() {
			m.log.syncs.shut()
		}
		accepted := 0
		c.Expect(c.result(inBackground(func() error {
			for ; accepted < 1<<20; accepted++ {
				if err := leader.Propose([]byte("one of many")); err != nil {
					return err
				}
			}
			return nil
		}))).To(MatchError(consensus.ErrBusy))
		before := len(leader.machine.current().Events)
		for _, m := range c.members() {
			m.log.syncs.open()
		}
		c.converge()
		c.Expect(len(leader.machine.current().Events) - before).To(Equal(accepted + 1))
	}},

	{"keeps leading while a state machine is slow", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		leader.machine.applies.shut()
		for range 3 {
			command := c.newCommand()
			c.Expect(leader.Propose([]byte(command))).To(Succeed())
			c.until("the followers apply", func() bool { return c.members(leader)[0].machine.has(command) })
		}
	}},

	{"replaces a crashed leader", func(c *cluster) {
		leader := c.bootstrap(3, fastElections)
		leader.crash()
		c.converge()
		leader.restart()
		c.converge()
	}},

	{"needs no timeout when an idle leader restarts at once", func(c *cluster) {
		c.bootstrap(3, noElections)
		for range 3 {
			leader := c.leader()
			leader.stop()
			leader.restart()
			c.converge()
		}
	}},

	{"deposes an isolated leader and drops its uncommitted tail", func(c *cluster) {
		old := c.isolateWithUncommittedTail()
		c.until("the isolated leader steps down", func() bool { return !old.leads() })
		c.network.heal()
		c.converge()
		c.Expect(old.machine.has(strandedCommand)).To(BeFalse())
	}},

	{"tells OnLeader when an isolated member has lost its leader", func(c *cluster) {
		c.bootstrap(3, fastElections)
		for _, m := range c.members() {
			c.isolate(m)
		}
		for _, m := range c.members() {
			c.until("OnLeader is told that there is no leader", func() bool {
				told := m.announced.Load()
				return m.Status().Leader == 0 && (told == nil || told.Leader == 0)
			})
		}
	}},

	{"is not disturbed by a member that returns from isolation", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		term := leader.Status().Term
		restless := c.members(leader)[0]
		restless.stop()
		restless.timers = fastElections
		restless = restless.nextRun()
		c.isolate(restless)
		restless.start()
		c.Consistently(restless.Status, 4*fastElections.election, pollInterval).Should(HaveField("Term", term))
		c.network.heal()
		c.converge()
		c.Expect(leader.Status()).To(And(HaveField("Leader", leader.id), HaveField("Term", term)))
	}},

	{"loses nothing when all members crash, and elects without a timeout", func(c *cluster) {
		c.syncLatency = time.Millisecond
		c.bootstrap(3, noElections)
		defer c.load()()
		for range 5 {
			command := c.write()
			members := c.members()
			for _, m := range members {
				m.log.crash()
			}
			for _, m := range members {
				m.stop()
			}
			for _, m := range members {
				m.restart()
			}
			c.converge()
			c.Expect(c.leader().machine.has(command)).To(BeTrue())
		}
	}},

	{"catches up a restarted member without backing off", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		absent := c.members(leader)[0]
		absent.stop()
		// The outage and the recovery are measured in sleeps, which a busy
		// machine stretches along with the node's own timers.
		const outage, recovery = 135, 50
		var command string
		for range outage {
			command = c.write()
			time.Sleep(noElections.heartbeat)
		}
		absent = absent.restart()
		for beats := 0; !absent.machine.has(command); beats++ {
			c.Expect(beats).To(BeNumerically("<", recovery), "heartbeats until the member has caught up")
			time.Sleep(noElections.heartbeat)
		}
	}},

	{"agrees through crashes, partitions, loss, transfers and compaction", func(c *cluster) {
		c.syncLatency = 2 * time.Millisecond
		c.bootstrap(5, fastElections)
		stop := c.load()
		for range 25 {
			c.network.lossy.Store(true)
			members := c.members()
			victim := members[c.random.IntN(len(members))]
			if c.random.IntN(3) == 0 {
				victim = c.leader()
			}
			switch c.random.IntN(4) {
			case 0:
				victim.crash()
				c.write()
				victim.restart()
			case 1:
				c.isolate(victim)
				c.write(victim)
			case 2:
				_ = c.leader().Transfer(c.ctx, victim.id) // Loss may defeat it.
			case 3:
				for _, m := range c.members(victim) {
					m.compact()
				}
			}
			c.network.heal()
		}
		stop()
		c.converge()
	}},
}

// growWithoutTimers builds a cluster of three voters from a sole one, all
// with noTimers.
func (c *cluster) growWithoutTimers() (leader *member) {
	leader = c.bootstrap(1, noTimers)
	for id := consensus.ID(2); id <= 3; id++ {
		c.join(id, noTimers, leader.machine.current(), consensus.Voter)
	}
	c.converge()
	return leader
}

const strandedCommand = "stranded"

// isolateWithUncommittedTail isolates a leader with a long uncommitted tail, has the others go
// on without it, and returns it.
func (c *cluster) isolateWithUncommittedTail() (old *member) {
	c.bootstrap(3, fastElections)
	c.until("an isolated leader has a tail", func() bool {
		c.network.heal()
		c.converge()
		old = c.leader()
		c.isolate(old)
		accepted := 0
		for accepted < 50 && old.Propose([]byte(strandedCommand)) == nil {
			accepted++
		}
		return accepted > 0
	})
	for range 3 {
		c.converge(old)
	}
	return old
}
