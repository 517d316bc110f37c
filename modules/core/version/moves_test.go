package version_test

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// move labels an edge between two worlds, for the trace of a failure.
type move struct {
	member uint8
	verb   string
	object string
	level  level
}

func (m move) String() string {
	return fmt.Sprintf("member %d: %s %s %s", id(m.member), m.verb, m.object, releases[m.level].Series())
}

type visitor func(move, world)

func (c *checker) at(w *world, place uint8) *state { return &c.all[w.log[place]] }

func (c *checker) question(w *world, i uint8) question {
	m := &w.members[i]
	return question{w.log[m.applied], i, m.binary, m.storage, m.announced}
}

// holds returns the newest form in a member's state, synced or not.
func (c *checker) holds(w *world, m *member) level {
	form := m.data
	for place := m.synced; place <= m.applied; place++ {
		form = max(form, c.at(w, place).cluster)
	}
	return form
}

func (c *checker) sync(w *world, m *member) { m.data, m.synced = c.holds(w, m), m.applied }

// commit appends a proposal to the log, unless it changes nothing.
func (c *checker) commit(w *world, p proposal) {
	to := c.after(transition{w.log[w.head], p, w.named + 1})
	if to == w.log[w.head] {
		return
	}
	if int(w.head) == len(w.log)-1 {
		c.fail("the model's log is too short for this budget")
		return
	}
	w.head++
	w.log[w.head] = to
	s, at := &c.all[to], consensus.Index(w.named+1)
	if s.LastRaise == at || slices.ContainsFunc(s.Members, func(m version.Member) bool { return m.Migrating == at }) {
		w.named++
	}
}

func (c *checker) applyOne(w *world, m *member) {
	before, after := c.at(w, m.applied).cluster, c.at(w, m.applied+1).cluster
	if 0 < before && before < after && c.holds(w, m) > before {
		c.fail("what a downgrade dropped counts again on one member")
	}
	m.applied++
	m.log = max(m.log, after)
}

// install gives a member a snapshot of the head.
func (c *checker) install(w *world, m *member) {
	form := max(c.at(w, w.head).cluster, m.binary.oldest)
	m.synced, m.applied, m.data, m.log = w.head, w.head, form, form
	if m.life != running || c.rules.snapshotSetsStorage {
		m.life, m.storage = running, form
	}
}

func (m *member) proposing() bool {
	a := m.duty.action
	return a == version.Initialize || a == version.Announce || a == version.Promise || a == version.Report
}

// giveUp ends the agent's duty. What it proposed may still be committed.
func (w *world) giveUp(i uint8) {
	m := &w.members[i]
	if p := (proposal{m.duty, i, m.binary}); m.proposing() && m.step == 0 && !slices.Contains(w.strays[:], p) {
		w.strays[slices.Index(w.strays[:], proposal{})] = p
	}
	m.duty, m.step, m.awaits = duty{}, 0, 0
}

// restart reports false if the binary refuses the directory.
func (c *checker) restart(w *world, i uint8, b binary, from uint8) bool {
	m := &w.members[i]
	if m.life == running {
		if m.storage > b.newest {
			return false
		}
		w.giveUp(i)
		m.applied, m.announced = from, false
		c.sync(w, m)
	} else {
		m.life = added
	}
	m.binary = b
	return true
}

// work does the next step of the duty in hand.
func (c *checker) work(w *world, i uint8) {
	m := &w.members[i]
	switch d := m.duty; {
	case m.proposing():
		c.commit(w, proposal{d, i, m.binary})
		m.step, m.awaits = 1, w.head
		return
	case d.action == version.Stamp:
		m.storage = d.level
	case d.action == version.Retract:
		c.sync(w, m)
		m.storage = d.level
	case d.action == version.Migrate:
		switch c.rules.descent[m.step] {
		case "migrate":
			if c.at(w, m.applied).cluster > d.level {
				c.fail("a migration drops data that the cluster version needs")
			}
			c.sync(w, m)
			m.data = min(m.data, d.level)
		case "cut":
			m.log = min(m.log, d.level)
		case "stamp":
			m.storage = d.level
		}
		if m.step++; int(m.step) < len(c.rules.descent) {
			return
		}
	}
	m.duty, m.step = duty{}, 0
}

// progress visits every step that the cluster can take by itself.
func (c *checker) progress(from *world, visit visitor) {
	for i := range uint8(len(from.members)) {
		w := *from
		switch m := &w.members[i]; m.life {
		case added:
			// A join is not delayed: the joiner waits for its outcome.
			c.commit(&w, proposal{duty{action: join}, i, m.binary})
			if v, _ := c.at(&w, w.head).Member(id(i)); v.Range == m.binary.span() && !v.Waiting {
				m.life = admitted
			}
			if w != *from {
				visit(move{i, "asks to", "join", 0}, w)
			}
		case admitted:
			c.install(&w, m)
			visit(move{i, "downloads", "a snapshot", 0}, w)
		case running:
			if m.applied < w.head {
				c.applyOne(&w, m)
				visit(move{i, "applies", "an entry", 0}, w)
				w = *from
			}
			c.agent(&w, i, visit)
		}
	}
	for i, p := range from.strays {
		if p != (proposal{}) {
			w := *from
			w.strays[i] = proposal{}
			c.commit(&w, p)
			visit(move{p.member, "has committed its stray", actionNames[p.action], p.level}, w)
		}
	}
}

func (c *checker) agent(w *world, i uint8, visit visitor) {
	m := &w.members[i]
	if m.duty.action == version.Rest {
		if m.duty = c.duty(c.question(w, i)); m.duty.action == version.Rest {
			return
		}
		// Time passes between a decision and its first step.
		if c.lags(i) {
			visit(move{i, "decides to", actionNames[m.duty.action], m.duty.level}, *w)
			return
		}
	}
	if d := m.duty; !m.proposing() || m.step == 0 {
		c.work(w, i)
		visit(move{i, "goes on to", actionNames[d.action], d.level}, *w)
	}
}

// disturbance is a set of the things that operators and failures do.
type disturbance uint8

const (
	restarts disturbance = 1 << iota // on any binary, after a stop or a crash
	timeouts                         // an agent stops waiting for a proposal
	snapshots
	holds
	downgrades // to any release, and cancels
	membership
	everything = restarts | timeouts | snapshots | holds | downgrades | membership
)

// disturb visits every disturbance that the scenario still allows.
func (c *checker) disturb(from *world, visit visitor) {
	if from.budget == 0 {
		return
	}
	try := func(kind disturbance, label move, change func(w *world) bool) {
		if w := *from; c.allows&kind != 0 && change(&w) {
			w.budget--
			visit(label, w)
		}
	}
	command := func(kind disturbance, p proposal, then member) {
		try(kind, move{p.member, "passes on the operator's", actionNames[p.action], p.level}, func(w *world) bool {
			c.commit(w, p)
			if kind == membership {
				w.giveUp(p.member)
				w.members[p.member] = then
			}
			return w.head != from.head
		})
	}
	command(holds, proposal{duty: duty{action: hold}}, member{})
	command(holds, proposal{duty: duty{action: finalize}}, member{})
	command(downgrades, proposal{duty: duty{action: lower, level: 1}}, member{})
	command(downgrades, proposal{duty: duty{action: lower, level: 2}}, member{})
	command(downgrades, proposal{duty: duty{action: cancel}}, member{})

	for i := range uint8(len(from.members)) {
		m := &from.members[i]
		if m.life == unborn && from.members[i-1].life != unborn {
			for _, b := range []binary{old, recent, narrow} {
				command(membership, proposal{duty: duty{action: add}, member: i}, member{life: added, binary: b})
			}
		}
		// The first member stays, so that there is always a leader.
		if i > 0 && m.life != unborn && m.life != removed {
			command(membership, proposal{duty: duty{action: remove}, member: i}, member{life: removed})
		}
		if m.life != running {
			continue
		}
		for _, b := range c.binaries {
			for place := m.synced; place <= m.applied; place++ {
				verb := "restarts"
				if place < m.applied {
					verb = "crashes, loses entries and restarts"
				}
				try(restarts, move{i, verb, "on", b.newest}, func(w *world) bool { return c.restart(w, i, b, place) })
			}
		}
		try(timeouts, move{i, "gives up on", actionNames[m.duty.action], 0}, func(w *world) bool {
			w.giveUp(i)
			return m.proposing()
		})
		try(snapshots, move{i, "installs", "a snapshot", 0}, func(w *world) bool {
			c.install(w, &w.members[i])
			return m.applied < w.head
		})
	}
}

// normalize takes the steps whose timing cannot matter or is not explored, and
// forgets the part of the log that nobody can return to.
func (c *checker) normalize(w *world) {
	head, oldest := c.at(w, w.head), w.head
	for i := range uint8(len(w.members)) {
		m := &w.members[i]
		if m.life != running {
			continue
		}
		for !c.lags(i) && m.applied < w.head {
			c.applyOne(w, m)
		}
		if !c.lags(i) || w.budget == 0 || c.allows&restarts == 0 {
			c.sync(w, m)
		}
		if m.proposing() && m.step == 1 && m.applied >= m.awaits {
			m.announced = m.announced || m.duty.action == version.Announce
			m.duty, m.step, m.awaits = duty{}, 0, 0
		}
		switch {
		case !head.Held && !head.Downgrading:
			m.cleared = false
		case !m.cleared && m.duty.action == version.Rest && m.storage == head.cluster:
			m.cleared = c.rules.settled(head.State, id(i), c.at(w, m.applied).Standing(c.question(w, i).local()))
		}
		oldest = min(oldest, m.synced)
	}
	if oldest == 0 {
		return
	}
	copy(w.log[:], w.log[oldest:w.head+1])
	w.head -= oldest
	clear(w.log[w.head+1:])
	for i := range w.members {
		if m := &w.members[i]; m.life == running {
			m.synced, m.applied, m.awaits = m.synced-oldest, m.applied-oldest, max(m.awaits, oldest)-oldest
		}
	}
}
