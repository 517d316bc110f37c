package consensussuite

import (
	"context"
	"errors"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

var transferSpecs = []spec{
	{"hands over again and again without a timer", func(c *cluster) {
		leader := c.growWithoutTimers()
		for turn := range 30 {
			next := c.members(leader)[turn%2]
			c.Expect(leader.Transfer(c.ctx, next.id)).To(Succeed())
			c.Expect(leader.Status().Leader).To(Equal(next.id))
			c.Expect(next.leads()).To(BeTrue())
			leader = next
		}
		c.converge()
	}},

	{"hands over under load, losing no accepted proposal", func(c *cluster) {
		c.syncLatency = pollInterval
		leader := c.bootstrap(3, noElections)
		defer c.load()()
		for turn := range 30 {
			command := c.newCommand()
			c.until("the leader takes a proposal", func() bool { return leader.Propose([]byte(command)) == nil })
			next := c.members(leader)[turn%2]
			c.Expect(leader.Transfer(c.ctx, next.id)).To(Succeed())
			leader = next
			c.until("the proposal is applied", func() bool { return leader.machine.has(command) })
		}
	}},

	{"lets each member stop and return in turn, with no election timeout", func(c *cluster) {
		c.syncLatency = pollInterval
		c.bootstrap(3, noElections)
		defer c.load()()
		for range 3 {
			for _, m := range c.members() {
				c.makeLeader(m)
				c.Expect(m.Transfer(c.ctx, c.members(m)[0].id)).To(Succeed())
				m.machine.sync()
				m.stop()
				c.converge()
				m.restart()
				c.converge()
			}
		}
	}},

	{"hands over to a voter that has yet to apply its promotion", func(c *cluster) {
		leader := c.bootstrap(1, noElections)
		next := c.join(2, noElections, leader.machine.current(), consensus.Learner)
		c.converge()
		next.machine.applies.shut()
		c.reconfigure(next.id, consensus.Voter)
		transfer := inBackground(func() error { return leader.Transfer(c.ctx, next.id) })
		c.until("the transfer has begun", func() bool { return errors.Is(leader.Propose([]byte("probe")), consensus.ErrNotLeader) })
		c.never("the transfer fails", func() bool { return len(transfer) > 0 && !next.leads() })
		next.machine.applies.open()
		c.Expect(c.result(transfer)).To(Succeed())
	}},

	{"lets a successor with a slow disk win", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		next, term := c.members(leader)[0], leader.Status().Term
		next.log.syncs.shut()
		transfer := inBackground(func() error { return leader.Transfer(c.ctx, next.id) })
		c.until("the successor stores its vote", next.log.syncs.busy)
		c.never("another member stands", func() bool { return leader.Status().Term > term+1 })
		next.log.syncs.open()
		c.Expect(c.result(transfer)).To(Succeed())
	}},

	{"refuses to hand over to a learner or a stranger, and need not to itself", func(c *cluster) {
		leader := c.bootstrap(1, noElections)
		learner := c.join(2, noElections, leader.machine.current(), consensus.Learner)
		c.Expect(leader.Transfer(c.ctx, learner.id)).To(MatchError(consensus.ErrInvalid))
		c.Expect(leader.Transfer(c.ctx, 9)).To(MatchError(consensus.ErrInvalid))
		c.Expect(leader.Transfer(c.ctx, leader.id)).To(Succeed())
		c.converge()
	}},

	{"takes proposals again when a transfer is cancelled", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		followers := c.members(leader)
		followers[0].stop()
		brief, cancel := context.WithTimeout(c.ctx, quietPeriod)
		defer cancel()
		c.Expect(leader.Transfer(brief, followers[0].id)).To(MatchError(context.DeadlineExceeded))
		c.Expect(leader.Propose([]byte("accepted"))).To(Succeed())
		c.Expect(leader.Transfer(c.ctx, followers[1].id)).To(Succeed())
		c.converge()
	}},

	{"gives up on a voter that is down", func(c *cluster) {
		absent := c.members(c.bootstrap(3, fastElections))[0]
		absent.stop()
		c.converge()
		leader := c.leader()
		c.Expect(c.result(inBackground(func() error { return leader.Transfer(c.ctx, absent.id) }))).NotTo(Succeed())
		c.converge()
	}},
}
