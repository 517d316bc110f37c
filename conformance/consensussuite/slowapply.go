package consensussuite

import (
	. "github.com/onsi/gomega"
)

var slowApplySpecs = []spec{
	{"replicates to followers whose state machines are busy", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		followers := c.members(leader)
		resume := holdUpApply(followers)
		defer resume()
		for range 150 { // Each commit reaches the followers by itself.
			c.write(followers...)
		}
		c.Expect(c.result(c.readInBackground(leader))).To(Succeed())
		resume()
		c.converge()
	}},

	{"confirms a read and hands over while every state machine is busy", func(c *cluster) {
		leader := c.bootstrap(3, noElections)
		c.Expect(c.result(c.readInBackground(leader))).To(Succeed())
		resume := holdUpApply(c.members())
		defer resume()
		command := c.newCommand()
		c.Expect(leader.Propose([]byte(command))).To(Succeed())
		for _, m := range c.members() {
			c.until("each member is applying", m.machine.applies.busy)
		}
		c.Expect(c.result(c.readInBackground(leader))).To(Succeed())
		next := c.members(leader)[0]
		c.Expect(c.result(inBackground(func() error { return leader.Transfer(c.ctx, next.id) }))).To(Succeed())
		resume()
		c.converge()
		c.Expect(next.machine.has(command)).To(BeTrue())
	}},

	{"replaces a crashed leader while the other state machines are busy", func(c *cluster) {
		leader := c.bootstrap(3, fastElections)
		followers := c.members(leader)
		resume := holdUpApply(followers)
		defer resume()
		c.until("the followers are applying", func() bool {
			_ = c.leader().Propose([]byte(c.newCommand())) // An election may refuse or lose it.
			return followers[0].machine.applies.busy() && followers[1].machine.applies.busy()
		})
		leader.crash()
		c.leader(leader)
		resume()
		c.converge()
	}},
}

// holdUpApply makes each call of Apply on the members last until resume is called.
func holdUpApply(members []*member) (resume func()) {
	for _, m := range members {
		m.machine.applies.shut()
	}
	return func() {
		for _, m := range members {
			m.machine.applies.open()
		}
	}
}
