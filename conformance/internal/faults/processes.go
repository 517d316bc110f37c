package faults

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/rungkv/rung/internal/cluster"
)

// processes lets an action and several faults stop and start the same members. A member
// runs unless one of them keeps it away.
type processes struct {
	// mu is never held for long. It also guards the members' Settings.
	mu     sync.Mutex
	states map[*cluster.Member]*process
}

type process struct {
	// away counts the reasons for which the member is not to be started.
	away int
	// leaving says that it is being removed, and may exit.
	leaving bool
	// turn is held by whoever works on its directory, or waits for it to exit in a certain way.
	// A kill does not need it.
	turn sync.Mutex
}

// change calls edit with the lock held.
func (p *processes) change(m *cluster.Member, edit func(*process)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.states == nil {
		p.states = map[*cluster.Member]*process{}
	}
	if p.states[m] == nil {
		p.states[m] = new(process)
	}
	edit(p.states[m])
}

// configure changes a member's settings, from its next start on.
func (p *processes) configure(m *cluster.Member, edit func(*cluster.Settings)) {
	p.change(m, func(*process) { edit(&m.Settings) })
}

func (p *processes) settingsOf(m *cluster.Member) (settings cluster.Settings) {
	p.configure(m, func(s *cluster.Settings) { settings = *s })
	return settings
}

// keepAway keeps members from being started until bringBack. It stops none.
func (p *processes) keepAway(members ...*cluster.Member) {
	for _, m := range members {
		p.change(m, func(s *process) { s.away++ })
	}
}

func (p *processes) bringBack(members ...*cluster.Member) (err error) {
	for _, m := range members {
		p.change(m, func(s *process) {
			if s.away--; s.away > 0 || m.Running() {
				return
			}
			if s.leaving {
				err = errors.Join(err, m.StartMayExit())
			} else {
				err = errors.Join(err, m.Start())
			}
		})
	}
	return err
}

// whileAway calls work, which must leave the members stopped or healthy, and then starts them.
func (p *processes) whileAway(work func() error, members ...*cluster.Member) error {
	p.keepAway(members...)
	if err := work(); err != nil {
		return err
	}
	return p.bringBack(members...)
}

// inTurn calls work while no other uses the directory of a member that is kept away.
func (p *processes) inTurn(m *cluster.Member, work func() error) error {
	var turn *sync.Mutex
	p.change(m, func(s *process) { turn = &s.turn })
	turn.Lock()
	defer turn.Unlock()
	return work()
}

// stop stops members that are kept away. A fault may kill one meanwhile.
func (p *processes) stop(ctx context.Context, members ...*cluster.Member) error {
	for _, m := range slices.Backward(members) {
		err := p.inTurn(m, func() error {
			err := m.Stop(ctx)
			if exit, _ := m.AwaitExit(ctx); wasKilled(exit) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func wasKilled(exit cluster.Exit) bool { return exit.Signal == syscall.SIGKILL }

// cycle stops a member, calls work in its turn, and starts it. It does not wait for it.
func (p *processes) cycle(ctx context.Context, m *cluster.Member, work func() error) error {
	return p.whileAway(func() error {
		if err := p.stop(ctx, m); err != nil {
			return err
		}
		return p.inTurn(m, work)
	}, m)
}

// isKeptByAFault reports whether a member is kept away by more than the caller.
func (p *processes) isKeptByAFault(m *cluster.Member) (kept bool) {
	p.change(m, func(s *process) { kept = s.away > 1 })
	return kept
}

// startMayExit starts a member that is kept away, in its turn.
func (p *processes) startMayExit(m *cluster.Member) (err error) {
	p.change(m, func(*process) { err = m.StartMayExit() })
	return err
}
