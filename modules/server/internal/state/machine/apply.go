package machine

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/codec"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Apply implements consensus.StateMachine.
func (m *Machine) Apply(entries []consensus.Entry) (err error) {
	for len(entries) > 0 && err == nil {
		entries, err = m.applySome(entries)
	}
	return err
}

// Interrupt makes a call of Apply that needs several batches fail after its
// present one, so that a member can stop without working off its backlog.
func (m *Machine) Interrupt() { m.interrupted.Store(true) }

// applySome applies at least one entry and returns the rest. It keeps the write
// lock until it is between two entries.
func (m *Machine) applySome(entries []consensus.Entry) (rest []consensus.Entry, err error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	for midway := true; midway; {
		if entries, midway, err = m.applyBatch(entries); err != nil {
			return nil, err
		}
		if len(entries) > 0 && m.interrupted.Load() {
			m.stop(errClosed)
			return nil, errClosed
		}
	}
	return entries, nil
}

// applyBatch fills and commits one batch, and returns the entries that it has not
// finished. If it stopped midway through the first of those, the position stays
// before that entry. Applying it again, now or after a crash, skips the commands
// that the sessions have recorded.
func (m *Machine) applyBatch(entries []consensus.Entry) (rest []consensus.Entry, midway bool, err error) {
	before := m.Position()
	at := before
	m.outcomes = m.outcomes[:0]
	defer func() { clear(m.outcomes) }()

	err = m.write(func(batch backend.Batch, keys *mvcc.Writer) (err error) {
		for ; len(entries) > 0 && !m.meter.full(); entries = entries[1:] {
			e := entries[0]
			if e.Index <= at.Index {
				continue
			}
			if midway, err = m.applyEntry(step{batch: batch, keys: keys, index: e.Index, term: e.Term}, e.Command); err != nil {
				return fmt.Errorf("cannot apply entry %d: %w", e.Index, err)
			}
			if midway {
				break
			}
			at.Index, at.Term = e.Index, e.Term
			m.digests.record(e.Index, m.pending, keys)
			if e.Configuration != nil {
				at.Configuration = *e.Configuration
			}
		}
		m.sessions = slices.DeleteFunc(m.sessions, func(s *recordpb.Session) bool {
			return m.pending.Members.Current().IsRemoved(consensus.ID(s.Member))
		})
		m.cfg.Parts.state.SetPosition(at)
		return writeProgress(batch, at, m.sessions)
	})
	if err != nil {
		return nil, false, err
	}
	m.announce(before)
	if m.local.Resolve != nil {
		m.local.Resolve(m.outcomes)
	}
	return entries, midway, nil
}

// applyEntry applies the commands of an entry, unless the batch fills up midway.
//
// It does not stop once a command has changed the members or the version. The
// rest of the entry may come from a member that is now removed, and would then be
// skipped; and a downgrade cuts the log through the entry that it has seen.
func (m *Machine) applyEntry(s step, entry []byte) (midway bool, err error) {
	proposals, err := command.Unpack(entry)
	if err != nil {
		return false, err
	}
	cluster := m.pending.Members.Current()
	for _, p := range proposals {
		if m.pending.Members.Current().IsRemoved(consensus.ID(p.Member)) {
			continue
		}
		session := m.sessions.open(p)
		if session == nil {
			continue
		}
		s.answered = consensus.ID(p.Member) == m.local.Member && p.Boot == m.local.Boot
		for _, envelope := range p.Envelopes {
			if m.meter.full() && m.pending.Members.Current() == cluster {
				return true, nil
			}
			// A command that this member applied itself was answered before its
			// duplicate came, so only one inside a snapshot gets this error.
			outcome := command.Outcome{Sequence: command.Sequence(envelope.Sequence), Err: command.ErrOutcomeUnknown}
			if claim(session, envelope.Sequence) {
				outcome.Response, outcome.Err = m.applyCommand(s, envelope)
				if _, refusal := status.FromError(outcome.Err); !refusal {
					return false, outcome.Err
				}
				m.noteCommand(s)
				m.meter.hold(len(envelope.Command) + codec.Size(outcome.Response))
			}
			if s.answered {
				m.outcomes = append(m.outcomes, outcome)
			}
		}
	}
	return false, nil
}

func (m *Machine) applyCommand(s step, envelope *recordpb.Envelope) (proto.Message, error) {
	if err := command.Gate(envelope, m.pending.Members.ClusterVersion()); err != nil {
		return nil, err
	}
	c, err := command.Open(envelope, m.cfg.Release.Version())
	if err != nil {
		return nil, err
	}
	if m.cfg.Observer == nil {
		return m.pending.run(s, c)
	}
	m.cfg.Observer.Applying()
	result, err := m.pending.run(s, c)
	m.cfg.Observer.Applied(c, err)
	return result, err
}
