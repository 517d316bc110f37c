package hashiraft

import (
	"encoding/binary"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// kind opens everything but a reply. The fields follow as unsigned varints, in
// the order in which they are declared. The transport names the sender.
type kind uint8

// The kinds of call.
const (
	kindAppend kind = iota + 1
	kindPreVote
	kindVote
	// kindSummonedVote is asked by a member that its leader told to stand.
	kindSummonedVote
)

// The kinds of signal.
const (
	// kindCommit gives a commit index that the follower's log is known to reach.
	kindCommit kind = iota + 16
	// kindSummons tells a voter to stand at once.
	kindSummons
	// kindQuery names a round, which a member that has seen no later term
	// sends back as kindConfirmation.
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
	d := decoder{rest: data}
	s := signal{kind: d.kind(kindCommit, kindConfirmation), term: consensus.Term(d.number()), value: d.number()}
	return s, d.finish()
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
	d := decoder{rest: data}
	d.kind(kindAppend, kindAppend)
	r := appendRequest{term: d.number(), previous: d.number(), previousTerm: d.number(), commit: d.number()}
	count := d.number()
	if count > uint64(len(d.rest)/minEntryBytes) || r.previous+count < r.previous {
		return r, errMalformed
	}
	entries := make([]raft.Log, count)
	r.entries = make([]*raft.Log, count)
	for i := range entries {
		e := &entries[i]
		*e = raft.Log{Index: r.previous + 1 + uint64(i), Term: d.number(), Type: raft.LogType(d.number()), Data: d.bytes()}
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
	return r, d.finish()
}

type voteRequest struct {
	kind                 kind
	term, last, lastTerm uint64
}

func (r voteRequest) encode() []byte {
	return encodeNumbers(uint64(r.kind), r.term, r.last, r.lastTerm)
}

func decodeVoteRequest(data []byte) (voteRequest, error) {
	d := decoder{rest: data}
	r := voteRequest{kind: d.kind(kindPreVote, kindSummonedVote), term: d.number(), last: d.number(), lastTerm: d.number()}
	return r, d.finish()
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
	d := decoder{rest: data}
	r := reply{term: d.number(), last: d.number(), ok: d.number() == 1}
	if err := d.finish(); err != nil {
		return reply{}, err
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

// decoder reads fields until its input is broken, and zeros from then on.
type decoder struct {
	rest   []byte
	broken bool
}

func (d *decoder) number() uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 {
		*d = decoder{broken: true}
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

// kind reads a kind from first to last.
func (d *decoder) kind(first, last kind) kind {
	number := d.number()
	if number < uint64(first) || number > uint64(last) {
		*d = decoder{broken: true}
		return 0
	}
	return kind(number)
}

func (d *decoder) bytes() []byte {
	size := d.number()
	if size > uint64(len(d.rest)) {
		*d = decoder{broken: true}
		return nil
	}
	data := d.rest[:size:size]
	d.rest = d.rest[size:]
	return data
}

func (d *decoder) finish() error {
	if d.broken || len(d.rest) > 0 {
		return errMalformed
	}
	return nil
}
