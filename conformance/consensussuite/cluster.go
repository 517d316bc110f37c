package consensussuite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/operations"
	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// defaultTimeout is how long a spec waits for what must happen.
	defaultTimeout = 20 * time.Second
	// quietPeriod is how long a spec watches for what must not happen.
	quietPeriod  = 150 * time.Millisecond
	pollInterval = time.Millisecond
)

// cluster holds the members and the network of one spec. Only the spec's goroutine asserts.
type cluster struct {
	Gomega
	driver  consensus.Driver
	logger  *slog.Logger
	done    *operations.Log
	random  *rand.Rand
	checker *checker
	network *network
	// syncLatency is the longest that a sync takes on members prepared later.
	syncLatency time.Duration
	timeout     time.Duration

	// ctx ends with the spec, or when the spec must be stuck.
	ctx      context.Context
	cancel   context.CancelFunc
	clients  sync.WaitGroup
	commands atomic.Int64

	mu      sync.Mutex
	running map[consensus.ID]*member
}

func newCluster(g Gomega, driver consensus.Driver, logs io.Writer) *cluster {
	r := newChecker()
	c := &cluster{
		Gomega:  g,
		driver:  driver,
		logger:  slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: slog.LevelDebug})),
		checker: r,
		network: newNetwork(r),
		timeout: defaultTimeout,
		running: map[consensus.ID]*member{},
	}
	c.ctx, c.cancel = context.WithTimeout(context.Background(), 3*defaultTimeout)
	return c
}

func (c *cluster) close() {
	c.cancel()
	for _, m := range c.members() {
		m.stop()
	}
	c.clients.Wait()
	c.network.close()
}

// initialMembers returns voters numbered from one, which have not started.
func (c *cluster) initialMembers(count int, t timers) []*member {
	at := consensus.Position{Index: 1, Term: 1, Configuration: consensus.Configuration{Index: 1}}
	for id := range consensus.ID(count) {
		at.Configuration.Voters = append(at.Configuration.Voters, id+1)
	}
	var members []*member
	for _, id := range at.Configuration.Voters {
		members = append(members, c.prepare(id, t, state{At: at}, logState{}))
	}
	return members
}

// bootstrap starts a cluster, and returns its leader once all members follow it.
func (c *cluster) bootstrap(count int, t timers) *member {
	for _, m := range c.initialMembers(count, t) {
		m.start()
	}
	c.converge()
	return c.leader()
}

// join starts a member from a copy of a state, and gives it a role.
func (c *cluster) join(id consensus.ID, t timers, from state, role consensus.Role) *member {
	m := c.prepare(id, t, from, logState{}).start()
	for step := consensus.Learner; step <= role; step++ {
		c.reconfigure(id, step)
	}
	return m
}

// members returns the running members in order, but for the exceptions.
func (c *cluster) members(except ...*member) []*member {
	c.mu.Lock()
	defer c.mu.Unlock()
	var members []*member
	for _, id := range slices.Sorted(maps.Keys(c.running)) {
		if m := c.running[id]; !slices.Contains(except, m) {
			members = append(members, m)
		}
	}
	return members
}

// isolate cuts the links between a group and the other running members.
func (c *cluster) isolate(group ...*member) {
	for _, m := range group {
		c.done.Add("member %v is cut off", m.id)
	}
	for _, outside := range c.members(group...) {
		for _, inside := range group {
			c.network.link(inside.id, outside.id).cut.Store(true)
			c.network.link(outside.id, inside.id).cut.Store(true)
		}
	}
}

// until waits for a condition, and gives up at the first violation.
func (c *cluster) until(what string, condition func() bool) {
	c.done.Add("wait until %s", what)
	deadline := time.Now().Add(c.timeout)
	for !condition() {
		c.Expect(c.checker.err()).WithOffset(1).To(Succeed())
		if time.Now().After(deadline) {
			c.Expect(fmt.Errorf("timed out waiting until %s:%s", what, c.describe())).WithOffset(1).To(Succeed())
		}
		time.Sleep(pollInterval)
	}
	c.Expect(c.checker.err()).WithOffset(1).To(Succeed())
}

// never watches a condition for a while.
func (c *cluster) never(what string, condition func() bool) {
	c.Consistently(condition, quietPeriod, pollInterval).WithOffset(1).Should(BeFalse(), "it must not be that "+what)
}

// result waits for a call in the background.
func (c *cluster) result(call <-chan error) error {
	c.until("a call returns", func() bool { return len(call) > 0 })
	return <-call
}

func (c *cluster) describe() (text string) {
	for _, m := range c.members() {
		text += fmt.Sprintf("\nmember %v: %+v, log %+v, state %+v", m.id, m.Status(), m.log.Bounds(), m.machine.Position())
	}
	return text
}

// latestLeader returns the member that claims to lead in the highest term, or nil.
func (c *cluster) latestLeader(except ...*member) (leader *member) {
	var term consensus.Term
	for _, m := range c.members(except...) {
		if status := m.Status(); status.Leader == m.id && status.Term > term {
			leader, term = m, status.Term
		}
	}
	return leader
}

func (c *cluster) leader(except ...*member) (leader *member) {
	c.until("there is a leader", func() bool {
		leader = c.latestLeader(except...)
		return leader != nil
	})
	return leader
}

func (c *cluster) newCommand() string { return fmt.Sprintf("command %d", c.commands.Add(1)) }

// write commits a new command while the excepted members may be unreachable, and returns it.
func (c *cluster) write(except ...*member) string { return c.commit(c.newCommand(), except...) }

// commit proposes a command again only when the leadership has changed.
func (c *cluster) commit(command string, except ...*member) string {
	var proposedIn consensus.Term
	c.until("a command is applied", func() bool {
		leader := c.latestLeader(except...)
		if leader == nil {
			return false
		}
		if leader.machine.has(command) {
			return true
		}
		if term := leader.Status().Term; term != proposedIn && leader.Propose([]byte(command)) == nil {
			proposedIn = term
			c.done.Add("member %v takes Propose(%.40q) in term %d", leader.id, command, term)
		}
		return false
	})
	return command
}

// converge waits until all members but the exceptions have applied a new command.
func (c *cluster) converge(except ...*member) {
	command := c.write(except...)
	for _, m := range c.members(except...) {
		c.until(fmt.Sprintf("member %v has caught up", m.id), func() bool { return m.machine.has(command) })
	}
}

// reconfigure gives a member a role, through whichever member leads.
func (c *cluster) reconfigure(id consensus.ID, role consensus.Role) {
	c.checker.expectReconfiguration()
	c.done.Add("Reconfigure(%v, %v)", id, role)
	c.until("the configuration changes", func() bool {
		leader := c.leader()
		err := leader.Reconfigure(c.ctx, id, role)
		if errors.Is(err, consensus.ErrNotLeader) || errors.Is(err, consensus.ErrLeadershipLost) || errors.Is(err, consensus.ErrBusy) {
			return false
		}
		c.Expect(err).NotTo(HaveOccurred())
		c.Expect(leader.role(id)).To(Equal(role), "the role once Reconfigure has returned")
		return true
	})
}

// makeLeader makes a member the leader, whatever elections interfere.
func (c *cluster) makeLeader(m *member) {
	c.until(fmt.Sprintf("member %v leads", m.id), func() bool { return c.leader().Transfer(c.ctx, m.id) == nil && m.leads() })
}

// load writes and reads on every member until stop is called.
func (c *cluster) load() (stop func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	var clients sync.WaitGroup
	for _, request := range []func(*member){
		// Errors are expected under faults. The checker sees every result.
		func(m *member) { _ = m.Propose([]byte(c.newCommand())) },
		func(m *member) {
			brief, cancel := context.WithTimeout(ctx, quietPeriod)
			defer cancel()
			_, _ = m.read(brief)
		},
	} {
		clients.Go(func() {
			for ctx.Err() == nil {
				for _, m := range c.members() {
					request(m)
				}
				time.Sleep(pollInterval)
			}
		})
	}
	c.clients.Go(clients.Wait)
	return func() {
		cancel()
		clients.Wait()
	}
}
