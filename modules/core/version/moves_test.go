package version_test

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// move labels an edge between two states of the model, for the trace of a failure.
type move struct {
	member uint8
	verb   string
	object string
	level  level
}

func (m move) String() string {
	return fmt.Sprintf("member %d: %s %s %s", id(m.member), m.verb, m.object, releases[m.level].Series())
}

type visitor func(move, system)

func (c *checker) at(w *system, place uint8) *state { return &c.all[w.log[place]] }

func (c *checker) stepInput(w *system, i uint8) stepInput {
	m := &w.members[i]
	return stepInput{w.log[m.applied], i, m.binary, m.storage, m.announced}
}

// holds returns the newest form in a member's state, synced or not.
func (c *checker) holds(w *system, m *member) level {
	form := m.data
	for place := m.synced; place <= m.applied; place++ {
		form = max(form, c.at(w, place).cluster)
	}
	return form
}

func (c *checker) sync(w *system, m *member) { m.data, m.synced = c.holds(w, m), m.applied }

// commit appends a proposal to the log, unless it changes nothing.
func (c *checker) commit(w *system, p proposal) {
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

func (c *checker) applyOne(w *system, m *member) {
	before, after := c.at(w, m.applied).cluster, c.at(w, m.applied+1).cluster
	if 0 < before && before < after && c.holds(w, m) > before {
		c.fail("what a downgrade dropped counts again on one member")
	}
	m.applied++
	m.log = max(m.log, after)
}

// install gives a member a snapshot of the head.
func (c *checker) install(w *system, m *member) {
	form := max(c.at(w, w.head).cluster, m.binary.oldest)
	m.synced, m.applied, m.data, m.log = w.head, w.head, form, form
	if m.stage != running || c.rules.snapshotSetsStorage {
		m.stage, m.storage = running, form
	}
}

func (m *member) proposing() bool {
	a := m.task.action
	return a == version.Initialize || a == version.Announce || a == version.Promise || a == version.Report
}

// giveUp ends the agent's task. What it proposed may still be committed.
func (w *system) giveUp(i uint8) {
	m := &w.members[i]
	if p := (proposal{m.task, i, m.binary}); m.proposing() && m.step == 0 && !slices.Contains(w.delayed[:], p) {
		w.delayed[slices.Index(w.delayed[:], proposal{})] = p
	}
	m.task, m.step, m.awaits = task{}, 0, 0
}

// restart reports false if the binary refuses the directory.
func (c *checker) restart(w *system, i uint8, b binary, from uint8) bool {
	m := &w.members[i]
	if m.stage == running {
		if m.storage > b.newest {
			return false
		}
		w.giveUp(i)
		m.applied, m.announced = from, false
		c.sync(w, m)
	} else {
		m.stage = added
	}
	m.binary = b
	return true
}

// work does the next step of the agent's task.
func (c *checker) work(w *system, i uint8) {
	m := &w.members[i]
	switch d := m.task; {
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
		switch c.rules.downgradeSteps[m.step] {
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
		if m.step++; int(m.step) < len(c.rules.downgradeSteps) {
			return
		}
	}
	m.task, m.step = task{}, 0
}

// progress visits every step that the cluster can take by itself.
func (c *checker) progress(from *system, visit visitor) {
	for i := range uint8(len(from.members)) {
		w := *from
		switch m := &w.members[i]; m.stage {
		case added:
			// A join is not delayed: the joiner waits for its outcome.
			c.commit(&w, proposal{task{action: join}, i, m.binary})
			if v, _ := c.at(&w, w.head).Member(id(i)); v.Range == m.binary.span() && !v.Waiting {
				m.stage = admitted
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
	for i, p := range from.delayed {
		if p != (proposal{}) {
			w := *from
			w.delayed[i] = proposal{}
			c.commit(&w, p)
			visit(move{p.member, "has committed its delayed", actionNames[p.action], p.level}, w)
		}
	}
}

func (c *checker) agent(w *system, i uint8, visit visitor) {
	m := &w.members[i]
	if m.task.action == version.Wait {
		if m.task = c.task(c.stepInput(w, i)); m.task.action == version.Wait {
			return
		}
		// Time passes between a decision and its first step.
		if c.lags(i) {
			visit(move{i, "decides to", actionNames[m.task.action], m.task.level}, *w)
			return
		}
	}
	if d := m.task; !m.proposing() || m.step == 0 {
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
func (c *checker) disturb(from *system, visit visitor) {
	if from.budget == 0 {
		return
	}
	try := func(kind disturbance, label move, change func(w *system) bool) {
		if w := *from; c.allows&kind != 0 && change(&w) {
			w.budget--
			visit(label, w)
		}
	}
	command := func(kind disturbance, p proposal, then member) {
		try(kind, move{p.member, "passes on the operator's", actionNames[p.action], p.level}, func(w *system) bool {
			c.commit(w, p)
			if kind == membership {
				w.giveUp(p.member)
				w.members[p.member] = then
			}
			return w.head != from.head
		})
	}
	command(holds, proposal{task: task{action: hold}}, member{})
	command(holds, proposal{task: task{action: finalize}}, member{})
	command(downgrades, proposal{task: task{action: lower, level: 1}}, member{})
	command(downgrades, proposal{task: task{action: lower, level: 2}}, member{})
	command(downgrades, proposal{task: task{action: cancel}}, member{})

	for i := range uint8(len(from.members)) {
		m := &from.members[i]
		if m.stage == absent && from.members[i-1].stage != absent {
			for _, b := range []binary{old, recent, narrow} {
				command(membership, proposal{task: task{action: add}, member: i}, member{stage: added, binary: b})
			}
		}
		// The first member stays, so that there is always a leader.
		if i > 0 && m.stage != absent && m.stage != removed {
			command(membership, proposal{task: task{action: remove}, member: i}, member{stage: removed})
		}
		if m.stage != running {
			continue
		}
		for _, b := range c.binaries {
			for place := m.synced; place <= m.applied; place++ {
				verb := "restarts"
				if place < m.applied {
					verb = "crashes, loses entries and restarts"
				}
				try(restarts, move{i, verb, "on", b.newest}, func(w *system) bool { return c.restart(w, i, b, place) })
			}
		}
		try(timeouts, move{i, "gives up on", actionNames[m.task.action], 0}, func(w *system) bool {
			w.giveUp(i)
			return m.proposing()
		})
		try(snapshots, move{i, "installs", "a snapshot", 0}, func(w *system) bool {
			c.install(w, &w.members[i])
			return m.applied < w.head
		})
	}
}

// normalize takes the steps whose timing cannot matter or is not explored, and
// forgets the part of the log that nobody can return to.
func (c *checker) normalize(w *system) {
	head, oldest := c.at(w, w.head), w.head
	for i := range uint8(len(w.members)) {
		m := &w.members[i]
		if m.stage != running {
			continue
		}
		for !c.lags(i) && m.applied < w.head {
			c.applyOne(w, m)
		}
		if !c.lags(i) || w.budget == 0 || c.allows&restarts == 0 {
			c.sync(w, m)
		}
		if m.proposing() && m.step == 1 && m.applied >= m.awaits {
			m.announced = m.announced || m.task.action == version.Announce
			m.task, m.step, m.awaits = task{}, 0, 0
		}
		switch {
		case !head.Held && !head.Downgrading:
			m.cleared = false
		case !m.cleared && m.task.action == version.Wait && m.storage == head.cluster:
			m.cleared = c.rules.settled(head.State, id(i), c.at(w, m.applied).Progress(c.stepInput(w, i).local()))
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
		if m := &w.members[i]; m.stage == running {
			m.synced, m.applied, m.awaits = m.synced-oldest, m.applied-oldest, max(m.awaits, oldest)-oldest
		}
	}
}
