package machine

import (
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// maxBatchBytes of commands end a batch, which bounds the memory of a catch-up.
const maxBatchBytes = 4 << 20

// errOutcomeUnknown answers a command that took effect inside a snapshot. A
// command that this member applied itself has been answered before its
// duplicate comes.
var errOutcomeUnknown = rpctypes.ErrGRPCTimeoutDueToConnectionLost

// Apply implements consensus.StateMachine.
func (m *Machine) Apply(entries []consensus.Entry) error {
	for len(entries) > 0 {
		count := 0
		for size := 0; count < len(entries) && size < maxBatchBytes; count++ {
			size += len(entries[count].Command)
		}
		if err := m.applyBatch(entries[:count]); err != nil {
			return err
		}
		entries = entries[count:]
	}
	return nil
}

func (m *Machine) applyBatch(entries []consensus.Entry) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	at := m.cursor.get()
	m.outcomes = m.outcomes[:0]
	defer func() { clear(m.outcomes) }()

	err := m.write(func(batch backend.Batch, keys *mvcc.Writer) error {
		for _, e := range entries {
			if e.Index <= at.Index {
				continue
			}
			if err := m.applyEntry(step{batch: batch, keys: keys, index: e.Index, term: e.Term}, e.Command); err != nil {
				return fmt.Errorf("cannot apply entry %d: %w", e.Index, err)
			}
			at.Index, at.Term = e.Index, e.Term
			if e.Configuration != nil {
				at.Configuration = *e.Configuration
			}
		}
		m.sessions = slices.DeleteFunc(m.sessions, func(s *recordpb.Session) bool {
			return m.cfg.Parts.Members.IsRemoved(consensus.ID(s.Member))
		})
		return writeProgress(batch, at, m.sessions)
	})
	if err != nil {
		return err
	}
	m.moveTo(at)
	if len(m.outcomes) > 0 {
		m.local.Resolve(m.outcomes)
	}
	return nil
}

func (m *Machine) applyEntry(s step, entry []byte) error {
	proposals, err := command.Unpack(entry)
	if err != nil {
		return err
	}
	for _, p := range proposals {
		if m.cfg.Parts.Members.IsRemoved(consensus.ID(p.Member)) {
			continue
		}
		session := m.sessions.open(p)
		if session == nil {
			continue
		}
		s.answered = consensus.ID(p.Member) == m.local.Member && p.Boot == m.local.Boot
		for _, envelope := range p.Envelopes {
			outcome := proposer.Outcome{Sequence: proposer.Sequence(envelope.Sequence), Err: errOutcomeUnknown}
			if claim(session, envelope.Sequence) {
				outcome.Response, outcome.Err = m.applyCommand(s, envelope)
				if _, refusal := status.FromError(outcome.Err); !refusal {
					return outcome.Err
				}
			}
			if s.answered {
				m.outcomes = append(m.outcomes, outcome)
			}
		}
	}
	return nil
}

func (m *Machine) applyCommand(s step, envelope *recordpb.Envelope) (proto.Message, error) {
	if err := command.Gate(envelope, m.cfg.Parts.Members.ClusterVersion()); err != nil {
		return nil, err
	}
	c, err := command.Open(envelope, release.Version())
	if err != nil {
		return nil, err
	}
	return m.cfg.Parts.run(s, c)
}
