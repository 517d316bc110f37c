package proposer

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
)

// A member sends an entry to the leader as a message, and hears only of a refusal,
// which does not name the entry. To learn which entries the leader took, it makes
// a call on the same connection. The request is its term and its boot count, and
// the reply is the first sequence of each such entry. All numbers are big-endian
// and eight bytes long. A leader that predates the call answers with an error.
const numberSize = 8

// maxReceipts is how many entries a leader remembers for each member. That is
// several times what a member has in flight.
const maxReceipts = 4 * urgentWindow

var errMalformedInquiry = errors.New("proposer: malformed inquiry")

// receipt says that an entry went into the log.
type receipt struct {
	term  consensus.Term
	boot  uint64
	first command.Sequence
}

// receipts holds each member's latest.
type receipts map[consensus.ID][]receipt

func (rs receipts) add(from consensus.ID, r receipt) {
	kept := rs[from]
	rs[from] = append(kept[max(len(kept)+1-maxReceipts, 0):], r)
}

func (rs receipts) of(from consensus.ID, term consensus.Term, boot uint64) (held []command.Sequence) {
	for _, r := range rs[from] {
		if r.term == term && r.boot == boot {
			held = append(held, r.first)
		}
	}
	return held
}

// take offers another member's entry.
func (g *group) take(from consensus.ID, entry []byte) {
	proposals, err := command.Unpack(entry)
	if err != nil || len(proposals) == 0 || len(proposals[0].Envelopes) == 0 {
		g.refuse(from)
		return
	}
	g.add(newOffer(from, entry, proposals[0]))
}

// answer serves [inquire].
func (g *group) answer(_ context.Context, from consensus.ID, request []byte) (reply []byte, _ error) {
	if len(request) != 2*numberSize {
		return nil, errMalformedInquiry
	}
	term, boot := consensus.Term(binary.BigEndian.Uint64(request)), binary.BigEndian.Uint64(request[numberSize:])
	for _, first := range g.held(from, term, boot) {
		reply = binary.BigEndian.AppendUint64(reply, uint64(first))
	}
	return reply, nil
}

// inquire returns the entries of this run that the leader has taken in its term.
// Without an answer it returns none, since any may then have been lost.
func inquire(ctx context.Context, t consensus.Transport, leader LeaderState, boot uint64) (held []command.Sequence) {
	request := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(leader.Term)), boot)
	reply, err := t.Call(ctx, leader.Leader, request)
	if err != nil || len(reply)%numberSize != 0 {
		return nil
	}
	for number := range slices.Chunk(reply, numberSize) {
		held = append(held, command.Sequence(binary.BigEndian.Uint64(number)))
	}
	return held
}
