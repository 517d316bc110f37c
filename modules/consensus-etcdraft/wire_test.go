package etcdraft

import (
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

const sampleAppend = "\x03\x03\x04\x02\x07\x06\x05" + "\x01c" + "\x02" + "\x02\x00\x02hi" + "\x04\x01\x00"

// The bytes are pinned, as members of different releases exchange them.
func TestWireFormat(t *testing.T) {
	want := &pb.Message{
		Type: pb.MsgApp.Enum(), From: new(uint64(1)), To: new(uint64(2)), Reject: new(true), Context: []byte("c"),
		Term: new(uint64(4)), LogTerm: new(uint64(2)), Index: new(uint64(7)), Commit: new(uint64(6)), RejectHint: new(uint64(5)),
		Entries: []*pb.Entry{
			{Index: new(uint64(8)), Term: new(uint64(2)), Type: pb.EntryNormal.Enum(), Data: []byte("hi")},
			{Index: new(uint64(9)), Term: new(uint64(4)), Type: pb.EntryConfChange.Enum()},
		},
	}
	if got := encodeMessage(want, true); string(got) != sampleAppend {
		t.Errorf("encoded as %q, want %q", got, sampleAppend)
	}
	if got, commitOnly, err := decodeMessage(1, 2, []byte(sampleAppend)); err != nil || !commitOnly || !proto.Equal(got, want) {
		t.Errorf("decoded %v, %v, %v; want the commit-only %v", got, commitOnly, err, want)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	term := new(uint64(1))
	bad := [][]byte{
		[]byte(sampleAppend + "\x00"),
		encodeMessage(&pb.Message{Type: pb.MsgApp.Enum()}, false),
		encodeMessage(&pb.Message{Type: pb.MsgProp.Enum(), Term: term}, false),
		encodeMessage(&pb.Message{Type: pb.MsgSnap.Enum(), Term: term}, false),
		encodeMessage(&pb.Message{Type: pb.MsgHeartbeatResp.Enum(), Term: term, Context: []byte("short")}, false),
	}
	for size := range len(sampleAppend) {
		bad = append(bad, []byte(sampleAppend[:size]))
	}
	for _, data := range bad {
		if m, _, err := decodeMessage(1, 2, data); err == nil {
			t.Errorf("decoded %q as %v", data, m)
		}
	}
}

func FuzzDecodeMessage(f *testing.F) {
	f.Add([]byte(sampleAppend))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, commitOnly, err := decodeMessage(1, 2, data)
		if err != nil {
			return
		}
		if again, _, err := decodeMessage(1, 2, encodeMessage(m, commitOnly)); err != nil || !proto.Equal(again, m) {
			t.Errorf("%v came back as %v, %v", m, again, err)
		}
	})
}
