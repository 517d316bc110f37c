package hashiraft

import (
	"reflect"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

const sampleAppend = "\x01\x03\x07\x02\x06\x02" + "\x02\x00\x02hi" + "\x03\x01\x00"

// The bytes are pinned, as members of different releases exchange them.
func TestWireFormat(t *testing.T) {
	request := appendRequest{term: 3, previous: 7, previousTerm: 2, commit: 6, entries: []*raft.Log{
		{Index: 8, Term: 2, Type: raft.LogCommand, Data: []byte("hi")},
		{Index: 9, Term: 3, Type: raft.LogNoop, Data: []byte{}},
	}}
	checkFormat(t, request, request.encode(), sampleAppend, decodeAppendRequest)
	vote := voteRequest{kind: kindTransferVote, term: 4, last: 300, lastTerm: 3}
	checkFormat(t, vote, vote.encode(), "\x04\x04\xac\x02\x03", decodeVoteRequest)
	query := signal{kind: kindQuery, term: 4, value: 9}
	checkFormat(t, query, query.encode(), "\x12\x04\x09", decodeSignal)
	answer := reply{term: 4, last: 9, ok: true}
	checkFormat(t, answer, answer.encode(), "\x04\x09\x01", decodeReply)
}

func checkFormat[T any](t *testing.T, value T, encoded []byte, want string, decode func([]byte) (T, error)) {
	t.Helper()
	if string(encoded) != want {
		t.Errorf("%T is encoded as %q, want %q", value, encoded, want)
	}
	if got, err := decode([]byte(want)); err != nil || !reflect.DeepEqual(got, value) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, value)
	}
	for size := range len(want) {
		if _, err := decode([]byte(want[:size])); err == nil {
			t.Errorf("decoded the first %d bytes of a %T", size, value)
		}
	}
	if _, err := decode([]byte(want + "\x00")); err == nil {
		t.Errorf("decoded a %T with a byte too many", value)
	}
}

func TestEntriesThatWouldPanicTheLibraryAreRefused(t *testing.T) {
	for _, entry := range []*raft.Log{{Type: 99}, {Type: raft.LogConfiguration, Data: []byte("\xc1")}} {
		request := appendRequest{term: 1, previous: 1, entries: []*raft.Log{entry}}
		if _, err := decodeAppendRequest(request.encode()); err == nil {
			t.Errorf("decoded %+v", entry)
		}
	}
}

// The log holds the library's encoding of a configuration, so that is pinned too.
func TestConfigurationFormat(t *testing.T) {
	const stored = "\x81\xa7Servers\x92" +
		"\x83\xa7Address\xa2ab\xa2ID\xa2ab\xa8Suffrage\x00" +
		"\x83\xa7Address\xa12\xa2ID\xa12\xa8Suffrage\x01"
	want := consensus.Configuration{Index: 5, Voters: []consensus.ID{0xab}, Learners: []consensus.ID{2}}
	if got := raft.EncodeConfiguration(toRaftConfiguration(want)); string(got) != stored {
		t.Errorf("encoded as %q, want %q", got, stored)
	}
	if got, err := decodeConfiguration(5, []byte(stored)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
}

func FuzzDecodeAppendRequest(f *testing.F) {
	f.Add([]byte(sampleAppend))
	f.Fuzz(func(t *testing.T, data []byte) {
		request, err := decodeAppendRequest(data)
		if err != nil {
			return
		}
		if again, err := decodeAppendRequest(request.encode()); err != nil || !reflect.DeepEqual(again, request) {
			t.Errorf("%+v came back as %+v, %v", request, again, err)
		}
	})
}
