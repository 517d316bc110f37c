package consensussuite

import (
	"context"
	"errors"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

var readSpecs = []spec{
	{"gives an index that every member of an idle cluster reaches", func(c *cluster) {
		for _, m := range c.initialMembers(3, noElections) {
			m.start()
		}
		c.readEverywhere()
		c.write()
		c.readEverywhere()
	}},

	{"gives such an index after a change of leader or configuration, without a timer", func(c *cluster) {
		leader := c.growWithoutTimers()
		c.readEverywhere()
		next := c.members(leader)[0]
		c.Expect(leader.Transfer(c.ctx, next.id)).To(Succeed())
		c.readEverywhere()
	}},

	{"covers what a follower applied before the leader", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		leader.machine.applies.shut()
		c.Expect(leader.Propose([]byte("early"))).To(Succeed())
		c.until("a follower applies", func() bool { return c.members(leader)[0].machine.has("early") })
		read := c.readInBackground(leader)
		leader.machine.applies.open()
		c.Expect(c.result(read)).To(Succeed())
	}},

	{"waits for a majority, survives a lost round, and heeds its context", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		c.isolate(leader)
		brief, cancel := context.WithTimeout(c.ctx, quietPeriod)
		defer cancel()
		read := c.readInBackground(leader)
		c.Expect(leader.read(brief)).Error().To(MatchError(context.DeadlineExceeded))
		c.Expect(read).NotTo(Receive())
		c.network.heal()
		c.Expect(c.result(read)).To(Succeed())
	}},

	{"does not count learners", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		first := c.join(4, noElections, leader.machine.current(), consensus.Learner)
		second := c.join(5, noElections, leader.machine.current(), consensus.Learner)
		c.converge()
		c.isolate(leader, first, second)
		read := c.readInBackground(leader)
		c.Expect(leader.Propose([]byte("unheard"))).To(Succeed())
		c.never("learners make a majority", func() bool { return len(read) > 0 || leader.machine.has("unheard") })
	}},

	{"refuses on a deposed leader whose clock is slow, despite late replies", func(c *cluster) {
		initialMembers := c.initialMembers(3, fastElections)
		old := initialMembers[0]
		old.timers = noElections
		for _, m := range initialMembers {
			m.start()
		}
		c.makeLeader(old)
		c.converge()
		// Replies to an earlier read, and to heartbeats, are held on their way.
		for _, m := range initialMembers[1:] {
			c.network.link(m.id, old.id).held.shut()
		}
		earlier := c.readInBackground(old)
		c.until("a reply is held", c.network.link(initialMembers[1].id, old.id).held.busy)
		c.isolate(old)
		c.write(old)
		read := c.readInBackground(old)
		for _, m := range initialMembers[1:] {
			c.network.link(m.id, old.id).held.open()
		}
		c.Consistently(c.checker.err, quietPeriod, pollInterval).Should(Succeed())
		c.network.heal()
		c.Expect(c.result(read)).To(MatchError(consensus.ErrNotLeader))
		_ = c.result(earlier) // Either outcome is correct.
	}},

	{"is fresh on a sole voter that has just restarted", func(c *cluster) {
		c.syncLatency = 2 * pollInterval
		m := c.bootstrap(1, noElections)
		for range 10 {
			c.write()
			m.crash()
			m = m.restart()
			// No pause: the moment after the election is the one that matters.
			for _, err := m.read(c.ctx); err != nil; _, err = m.read(c.ctx) {
				c.Expect(err).To(MatchError(consensus.ErrNotLeader))
				c.Expect(c.ctx.Err()).NotTo(HaveOccurred())
			}
		}
	}},
}

func (c *cluster) readInBackground(m *member) <-chan error {
	return inBackground(func() error {
		_, err := m.read(c.ctx)
		return err
	})
}

// readEverywhere reads on the leader, and waits for all to reach the index.
func (c *cluster) readEverywhere() {
	var index consensus.Index
	var err error
	c.until("a leader answers", func() bool {
		index, err = c.leader().read(c.ctx)
		return !errors.Is(err, consensus.ErrNotLeader)
	})
	c.Expect(err).NotTo(HaveOccurred())
	for _, m := range c.members() {
		c.until("each member reaches the read index", func() bool { return m.machine.Position().Index >= index })
	}
}
