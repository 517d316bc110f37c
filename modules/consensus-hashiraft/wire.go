package hashiraft

import (
	"encoding/binary"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/wire"
)

// kind is the first field of every message but a reply. The other fields follow
// as unsigned varints, in the order in which they are declared. The transport
// names the sender.
type kind uint8

// The kinds of call.
const (
	kindAppend kind = iota + 1
	kindPreVote
	kindVote
	// kindTransferVote is the vote request of the target of a leadership transfer.
	kindTransferVote
)

// The kinds of signal.
const (
	// kindCommit gives a commit index that the follower's log is known to reach.
	kindCommit kind = iota + 16
	// kindTimeoutNow tells a voter to campaign at once.
	kindTimeoutNow
	// kindQuery asks a voter to confirm the leadership for a round of reads. One
	// that has seen no later term sends the round back as kindConfirmation.
	kindQuery
	kindConfirmation
)

const (
	maxHeaderBytes      = 6 * binary.MaxVarintLen64
	maxEntryHeaderBytes = 3 * binary.MaxVarintLen64
	minEntryBytes       = 3
)

var errMalformed = errors.New("hashiraft: malformed message")

// signal is a message that has no reply.
type signal struct {
	kind  kind
	term  consensus.Term
	value uint64
}

func (s signal) encode() []byte { return encodeNumbers(uint64(s.kind), uint64(s.term), s.value) }

func decodeSignal(data []byte) (signal, error) {
	d := wire.NewDecoder(data)
	s := signal{kind: decodeKind(d, kindCommit, kindConfirmation), term: consensus.Term(d.Uvarint()), value: d.Uvarint()}
	return s, finish(d, s.kind)
}

// appendRequest is followed by a count and by that many entries, each a term, a
// type, a length and the data. One whose previous index is zero is a heartbeat.
type appendRequest struct {
	term, previous, previousTerm, commit uint64
	entries                              []*raft.Log
}

// end is the index through which the request shows two logs to match.
func (r *appendRequest) end() consensus.Index {
	return consensus.Index(r.previous + uint64(len(r.entries)))
}

func (r *appendRequest) encode() []byte {
	size := maxHeaderBytes
	for _, e := range r.entries {
		size += maxEntryHeaderBytes + len(e.Data)
	}
	b := appendNumbers(make([]byte, 0, size), uint64(kindAppend), r.term, r.previous, r.previousTerm, r.commit, uint64(len(r.entries)))
	for _, e := range r.entries {
		b = append(appendNumbers(b, e.Term, uint64(e.Type), uint64(len(e.Data))), e.Data...)
	}
	return b
}

// decodeAppendRequest returns a request whose entries share data's memory.
func decodeAppendRequest(data []byte) (appendRequest, error) {
	d := wire.NewDecoder(data)
	k := decodeKind(d, kindAppend, kindAppend)
	r := appendRequest{term: d.Uvarint(), previous: d.Uvarint(), previousTerm: d.Uvarint(), commit: d.Uvarint()}
	count := d.Count(minEntryBytes)
	if r.previous+uint64(count) < r.previous {
		return r, errMalformed
	}
	entries := make([]raft.Log, count)
	r.entries = make([]*raft.Log, count)
	for i := range entries {
		e := &entries[i]
		*e = raft.Log{Index: r.previous + 1 + uint64(i), Term: d.Uvarint(), Type: raft.LogType(d.Uvarint()), Data: d.Bytes()}
		if !isKnownType(e.Type) {
			return r, errMalformed
		}
		if e.Type == raft.LogConfiguration {
			if _, err := decodeConfiguration(consensus.Index(e.Index), e.Data); err != nil {
				return r, errors.Join(errMalformed, err)
			}
		}
		r.entries[i] = e
	}
	return r, finish(d, k)
}

type voteRequest struct {
	kind                 kind
	term, last, lastTerm uint64
}

func (r voteRequest) encode() []byte {
	return encodeNumbers(uint64(r.kind), r.term, r.last, r.lastTerm)
}

func decodeVoteRequest(data []byte) (voteRequest, error) {
	d := wire.NewDecoder(data)
	r := voteRequest{kind: decodeKind(d, kindPreVote, kindTransferVote), term: d.Uvarint(), last: d.Uvarint(), lastTerm: d.Uvarint()}
	return r, finish(d, r.kind)
}

// reply answers every kind of call.
type reply struct {
	term uint64
	// last is the index after which a leader should try again.
	last uint64
	ok   bool
}

func (r reply) encode() []byte {
	var ok uint64
	if r.ok {
		ok = 1
	}
	return encodeNumbers(r.term, r.last, ok)
}

func decodeReply(data []byte) (reply, error) {
	d := wire.NewDecoder(data)
	r := reply{term: d.Uvarint(), last: d.Uvarint(), ok: d.Uvarint() == 1}
	if !d.Done() {
		return reply{}, errMalformed
	}
	return r, nil
}

func encodeNumbers(numbers ...uint64) []byte {
	return appendNumbers(make([]byte, 0, len(numbers)*binary.MaxVarintLen32), numbers...)
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		b = binary.AppendUvarint(b, number)
	}
	return b
}

// decodeKind reads a kind. It returns zero for one outside first to last.
func decodeKind(d *wire.Decoder, first, last kind) kind {
	number := d.Uvarint()
	if number < uint64(first) || number > uint64(last) {
		return 0
	}
	return kind(number)
}

// finish checks that d has read a whole message of a valid kind.
func finish(d *wire.Decoder, k kind) error {
	if k == 0 || !d.Done() {
		return errMalformed
	}
	return nil
}
