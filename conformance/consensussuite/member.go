package consensussuite

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

// timers are a member's heartbeat interval and election timeout.
type timers struct{ heartbeat, election time.Duration }

var (
	// With fastElections, members replace a lost leader, and sometimes a slow one.
	fastElections = timers{15 * time.Millisecond, 150 * time.Millisecond}
	// With noElections, members keep their leader for as long as a spec runs.
	noElections = timers{20 * time.Millisecond, time.Hour}
	// With noTimers, members send no heartbeats either.
	noTimers = timers{time.Hour, 10 * time.Hour}
)

// member is one run of a node, with what its host gives it.
type member struct {
	consensus.Node
	c       *cluster
	id      consensus.ID
	timers  timers
	log     *memoryLog
	machine *machine
	// failure and announced record the calls of OnFailure and OnLeader.
	failure   atomic.Pointer[error]
	announced atomic.Pointer[consensus.Status]
	stopOnce  sync.Once
	// reverted is set if the member starts from an older copy of its log.
	reverted bool
}

// prepare returns a member that has not started.
func (c *cluster) prepare(id consensus.ID, t timers, content state, log logState) *member {
	m := &member{c: c, id: id, timers: t, log: newMemoryLog(c.checker, log, c.syncLatency), machine: newMachine(id, c.checker, content)}
	c.checker.watchLog(id, m.log)
	c.Expect(consensus.Align(m.log, content.At)).To(Succeed())
	return m
}

func (m *member) config() consensus.Config {
	return consensus.Config{
		ID:        m.id,
		Log:       m.log,
		Transport: endpoint{m.c.network, m.id},
		Machine:   m.machine,
		Heartbeat: m.timers.heartbeat,
		Election:  m.timers.election,
		OnLeader:  m.onLeader,
		OnFailure: func(err error) { m.failure.Store(&err) },
		Logger:    m.c.logger.With("member", m.id),
	}
}

func (m *member) onLeader(leader consensus.ID, term consensus.Term) {
	m.c.done.Add("member %v calls OnLeader(%v, term %d)", m.id, leader, term)
	m.c.checker.checkLeader(leader, term)
	if before := m.announced.Swap(&consensus.Status{Leader: leader, Term: term}); before != nil && before.Term > term {
		_ = m.c.checker.violate("member %v announced term %d after term %d", m.id, term, before.Term)
	}
}

func (m *member) start() *member {
	m.c.done.Add("member %v starts", m.id)
	node, err := m.c.driver.Start(m.config())
	m.c.Expect(err).NotTo(HaveOccurred())
	return m.runs(node)
}

func (m *member) runs(node consensus.Node) *member {
	m.Node = node
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	m.c.running[m.id] = m
	return m
}

// nextRun returns the member's next run, which has not started. It finds the
// state as it was last synced, and the log less what a crash has lost.
func (m *member) nextRun() *member {
	return m.c.prepare(m.id, m.timers, m.machine.afterRestart(), m.log.afterRestart())
}

func (m *member) restart() *member { return m.nextRun().start() }

// stop stops the node, and checks what it leaves behind.
func (m *member) stop() {
	m.stopOnce.Do(func() {
		m.c.done.Add("member %v stops", m.id)
		m.c.mu.Lock()
		delete(m.c.running, m.id)
		m.c.mu.Unlock()
		m.log.syncs.open()
		m.machine.applies.open()
		m.machine.installed.open()

		checker := m.c.checker
		select {
		case err := <-inBackground(m.Stop):
			if failure := m.failure.Load(); failure != nil {
				err = *failure
			}
			if err != nil && !m.faulty() {
				_ = checker.violate("member %v failed: %w", m.id, err)
			}
		case <-time.After(m.c.timeout):
			_ = checker.violate("member %v hangs in Stop", m.id)
		}
		m.log.stopped.Store(true)
		m.machine.stopped.Store(true)
		if open := m.machine.open.Load(); open != 0 {
			_ = checker.violate("member %v left %d snapshots open", m.id, open)
		}
		if m.c.network.serving(m.id) {
			_ = checker.violate("member %v still serves after Stop", m.id)
		}
	})
}

// faulty reports whether the spec has given the member cause to fail.
func (m *member) faulty() bool {
	return m.reverted || m.log.failWrites.Load() || m.log.failReads.Load() || m.machine.failApply.Load() || m.machine.failInstall.Load()
}

// crash stops the member as a loss of power does.
func (m *member) crash() {
	m.c.done.Add("member %v loses what it has not synced", m.id)
	m.log.crash()
	m.stop()
}

func (m *member) leads() bool { return m.Status().Leader == m.id }

func (m *member) role(id consensus.ID) consensus.Role {
	return m.machine.Position().Configuration.Role(id)
}

// read calls ReadIndex, and checks the result.
func (m *member) read(ctx context.Context) (consensus.Index, error) {
	floor := m.c.checker.lastApplied()
	index, err := m.ReadIndex(ctx)
	if err == nil {
		m.c.done.Add("member %v answers ReadIndex with %d", m.id, index)
	}
	if err == nil && index < floor {
		return 0, m.c.checker.violate("stale read: member %v answered %d after entry %d was applied", m.id, index, floor)
	}
	return index, err
}

// compact cuts all that the member has applied from its log.
func (m *member) compact() {
	through := m.machine.sync()
	m.c.done.Add("member %v is asked to Compact(%d)", m.id, through)
	m.c.Expect(m.Compact(m.c.ctx, through)).To(Succeed())
	m.c.Expect(m.log.Bounds().Base).To(BeNumerically(">=", through), "the base of a log that was cut")
}

// inBackground runs f, and returns where its result will appear.
func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
