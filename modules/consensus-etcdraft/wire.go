package etcdraft

import (
	"encoding/binary"
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/wire"
)

// A message is a sequence of unsigned varints and of byte strings, each after
// its length:
//
//	type flags term logTerm index commit rejectHint context count entry...
//	entry: term kind data
//
// The entries' indexes follow the message's. The transport names the sender.
const (
	flagReject = 1 << iota
	// flagCommitOnly marks an append that only carries a commit index. See [cause].
	flagCommitOnly
)

const (
	maxHeaderBytes      = 9 * binary.MaxVarintLen64
	maxEntryHeaderBytes = 3 * binary.MaxVarintLen64
	minEntryBytes       = 3
	// readContextBytes is the size of the counter in raft's heartbeats.
	readContextBytes = 8
)

var errMalformed = errors.New("malformed message")

func encodeMessage(m *pb.Message, commitOnly bool) []byte {
	size := maxHeaderBytes + len(m.Context)
	for _, e := range m.Entries {
		size += maxEntryHeaderBytes + len(e.Data)
	}
	var flags uint64
	if m.GetReject() {
		flags |= flagReject
	}
	if commitOnly {
		flags |= flagCommitOnly
	}
	b := make([]byte, 0, size)
	for _, number := range [...]uint64{uint64(m.GetType()), flags, m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(), m.GetRejectHint()} {
		b = binary.AppendUvarint(b, number)
	}
	b = appendBytes(b, m.Context)
	b = binary.AppendUvarint(b, uint64(len(m.Entries)))
	for _, e := range m.Entries {
		b = binary.AppendUvarint(b, e.GetTerm())
		b = binary.AppendUvarint(b, uint64(e.GetType()))
		b = appendBytes(b, e.Data)
	}
	return b
}

func appendBytes(b, data []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

// decodeMessage returns a message whose entries share data's memory.
func decodeMessage(from, to consensus.ID, data []byte) (m *pb.Message, commitOnly bool, err error) {
	// One allocation holds the message and all that its fields point to.
	c := &struct {
		message                                      pb.Message
		from, to, term, logTerm, index, commit, hint uint64
		kind                                         pb.MessageType
		reject                                       bool
	}{from: uint64(from), to: uint64(to)}
	d := wire.NewDecoder(data)
	c.kind = pb.MessageType(d.Uvarint())
	flags := d.Uvarint()
	c.reject = flags&flagReject != 0
	c.term, c.logTerm, c.index, c.commit, c.hint = d.Uvarint(), d.Uvarint(), d.Uvarint(), d.Uvarint(), d.Uvarint()

	m = &c.message
	m.Type, m.From, m.To, m.Term, m.Reject = &c.kind, &c.from, &c.to, &c.term, &c.reject
	m.LogTerm, m.Index, m.Commit, m.RejectHint = &c.logTerm, &c.index, &c.commit, &c.hint
	m.Context = nilIfEmpty(d.Bytes())
	m.Entries = newEntries(d.Count(minEntryBytes))
	for i, e := range m.Entries {
		setEntry(e, consensus.Record{
			Index: consensus.Index(c.index + 1 + uint64(i)),
			Term:  consensus.Term(d.Uvarint()),
			Kind:  consensus.Kind(d.Uvarint()),
			Data:  nilIfEmpty(d.Bytes()),
		})
	}
	if !d.Done() {
		return nil, false, errMalformed
	}
	return m, flags&flagCommitOnly != 0, checkMessage(m)
}

// checkMessage refuses what no member sends, as raft trusts its input.
func checkMessage(m *pb.Message) error {
	if m.GetTerm() == 0 { // Raft would take it for a local message.
		return errMalformed
	}
	switch m.GetType() {
	case pb.MsgHeartbeat, pb.MsgHeartbeatResp:
		if size := len(m.Context); size != 0 && size != readContextBytes {
			return errMalformed
		}
	case pb.MsgApp, pb.MsgAppResp, pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgTimeoutNow:
	default:
		return fmt.Errorf("unexpected message %v", m.GetType())
	}
	return nil
}

// nilIfEmpty keeps an empty field unset, as it was in the sender's message.
func nilIfEmpty(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	return data
}
