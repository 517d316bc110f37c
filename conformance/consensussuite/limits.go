package consensussuite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/modules/core/consensus"
)

var limitSpecs = []spec{
	{"carries commands of every size to a follower, through the log and through a snapshot", func(c *cluster) {
		leader := c.bootstrap(5, noElections)
		byLog, bySnapshot := c.members(leader)[0], c.members(leader)[1]
		byLog.stop()
		bySnapshot.stop()
		before := len(leader.machine.current().Events)
		var want []string
		for _, size := range append(draw.Sizes(c.random, 1<<20+1, 20)[1:], 10<<20) {
			want = append(want, draw.Noise(c.random, size))
			c.done.Add("member %v is given a command of %d bytes", leader.id, size)
			c.until("the leader takes a proposal", func() bool { return leader.Propose([]byte(want[len(want)-1])) == nil })
		}
		byLog = byLog.restart()
		c.converge()
		leader.compact()
		bySnapshot.restart()
		c.converge()
		// This one applies them again from its own log.
		byLog.crash()
		byLog.restart()
		c.converge()
		for _, m := range c.members() {
			got := commandsOf(m)[before:]
			for i, command := range want {
				c.Expect(i < len(got) && got[i] == command).To(BeTrue(), "member %v has not applied the command of %d bytes as it was proposed", m.id, len(command))
			}
		}
	}},

	{"serves every method from many goroutines, and applies each accepted proposal once", func(c *cluster) {
		// Each proposes until the calls have overlapped often enough, however busy the machine is.
		const proposers, least, most, enough = 8, 300, 10_000, 100
		var begun, overlaps atomic.Int64
		var accepted [proposers]int
		// With more threads than cores, the kernel too interrupts a call in the middle.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(proposers, runtime.GOMAXPROCS(0))))
		leader := c.bootstrap(3, noElections)
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		var beside, proposing []<-chan error
		for _, call := range slices.Repeat([]func() error{
			func() error { _, err := leader.read(c.ctx); return err },
			func() error { return leader.Transfer(c.ctx, leader.id) },
			func() error { return leader.Reconfigure(c.ctx, leader.id, consensus.Voter) },
			func() error { return leader.Compact(c.ctx, leader.machine.sync()) },
			func() error { return c.checkStatus(leader) },
		}, 2) {
			beside = append(beside, inBackground(func() error { return repeatUntil(ctx, call) }))
		}
		for p := range proposers {
			proposing = append(proposing, inBackground(func() (err error) {
				for n := &accepted[p]; (*n < least || *n < most && overlaps.Load() < enough) && c.ctx.Err() == nil; {
					command, call := fmt.Appendf(nil, "%d/%04d", p, *n), begun.Add(1)
					if err = leader.Propose(command); begun.Load() != call {
						overlaps.Add(1)
					}
					switch {
					case err == nil:
						*n++
					case errors.Is(err, consensus.ErrBusy):
						time.Sleep(pollInterval)
					default:
						return err
					}
				}
				return c.ctx.Err()
			}))
		}
		for _, call := range proposing {
			c.Expect(c.result(call)).To(Succeed())
		}
		cancel()
		for _, call := range beside {
			c.Expect(c.result(call)).To(Succeed())
		}
		c.converge()
		for p := range proposers {
			got := slices.DeleteFunc(commandsOf(leader), func(command string) bool { return !strings.HasPrefix(command, fmt.Sprint(p, "/")) })
			c.Expect(len(got)).To(Equal(accepted[p]), "the number of applied commands of goroutine %d", p)
			for n, command := range got {
				c.Expect(command).To(Equal(fmt.Sprintf("%d/%04d", p, n)), "the commands of goroutine %d", p)
			}
		}
	}},

	{"loses nothing when every member loses power, at each sync in turn", func(c *cluster) {
		c.bootstrap(3, fastElections)
		at := int64(1)
		for c.losePowerAt(at) {
			at++
		}
		c.Expect(at).To(BeNumerically(">", 1), "no log was ever synced")
	}},
}

func commandsOf(m *member) (commands []string) {
	for _, e := range m.machine.current().Events {
		commands = append(commands, e.Command)
	}
	return commands
}

// repeatUntil calls at least once. ErrBusy is no failure.
func repeatUntil(ctx context.Context, call func() error) error {
	for {
		if err := call(); err != nil && !errors.Is(err, consensus.ErrBusy) {
			return err
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // that is how it is stopped
		}
		time.Sleep(pollInterval / 10)
	}
}

func (c *cluster) checkStatus(leader *member) error {
	first, second := leader.Status(), leader.Status()
	if first.Leader != leader.id || second.Term != first.Term || second.Commit < first.Commit {
		return fmt.Errorf("an undisturbed leader's status went from %+v to %+v", first, second)
	}
	return nil
}

// losePowerAt restarts the members, and takes them through an election, a write, two changes
// of configuration, a snapshot and a transfer. They all lose power as their given sync begins.
// It reports whether they got that far.
func (c *cluster) losePowerAt(at int64) bool {
	ctx, cut := context.WithCancel(c.ctx)
	defer cut()
	stopped := c.members()
	for _, m := range stopped {
		m.crash()
	}
	var members []*member
	var syncs int64
	var cutting sync.Mutex // no sync may end while some members have lost power and others have not
	for _, m := range stopped {
		members = append(members, m.nextRun())
	}
	for _, m := range members {
		m.log.beforeSync = func() {
			cutting.Lock()
			defer cutting.Unlock()
			if syncs++; syncs == at && ctx.Err() == nil {
				c.done.Add("all lose power at sync number %d, which is member %v's", at, m.id)
				for _, victim := range members {
					victim.log.crashKeeping(func(int) int { return 0 })
				}
				cut()
			}
		}
	}
	c.network.heal()
	for _, m := range members {
		// A node may sync as it starts, and fail.
		if node, err := c.driver.Start(m.config()); ctx.Err() == nil || err == nil {
			c.Expect(err).NotTo(HaveOccurred())
			m.runs(node)
		}
	}
	lead := func(what string, done func(leader *member) bool) {
		c.until(what, func() bool {
			leader := c.latestLeader()
			return ctx.Err() != nil || leader != nil && done(leader)
		})
	}
	write := func() {
		command, proposedIn := c.newCommand(), consensus.Term(0)
		lead("a command is applied", func(leader *member) bool {
			if term := leader.Status().Term; term != proposedIn && leader.Propose([]byte(command)) == nil {
				proposedIn = term
			}
			return leader.machine.has(command)
		})
	}
	write()
	for _, role := range []consensus.Role{consensus.Learner, consensus.Absent} {
		lead("the configuration changes", func(leader *member) bool { return leader.Reconfigure(ctx, consensus.ID(100+at), role) == nil })
	}
	var behind *member
	lead("a follower is cut off", func(leader *member) bool {
		behind = members[(slices.Index(members, leader)+1)%len(members)]
		c.isolate(behind)
		return true
	})
	write()
	lead("the log is cut", func(leader *member) bool { return leader.Compact(ctx, leader.machine.sync()) == nil })
	c.network.heal()
	lead("the follower leads", func(leader *member) bool { return leader.Transfer(ctx, behind.id) == nil })

	cutting.Lock()
	reached := ctx.Err() != nil
	cut()
	cutting.Unlock()
	for _, m := range members {
		m.log.crash()
	}
	for _, m := range c.members() {
		m.stop()
	}
	for _, m := range members {
		m.restart()
	}
	// The checker holds each of them to what any had applied.
	c.converge()
	return reached
}
