package command

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

var (
	put        = &recordpb.Command{Op: &recordpb.Command_Put{Put: &pb.PutRequest{Key: []byte("k")}}}
	checkpoint = &recordpb.Command{Op: &recordpb.Command_Lease{Lease: &recordpb.LeaseCommand{
		Op: &recordpb.LeaseCommand_Checkpoint{Checkpoint: &recordpb.LeaseCheckpoint{Term: 3}},
	}}}
)

func TestOnlyAReleaseThatKnowsACommandTakesIt(t *testing.T) {
	for _, tc := range []struct {
		command *recordpb.Command
		release string
		want    bool
	}{{put, "3.4", true}, {checkpoint, "3.4", false}, {checkpoint, "3.5", true}, {checkpoint, "3.7", true}} {
		envelope, err := Seal(tc.command)
		if err != nil {
			t.Fatal(err)
		}
		at := version.MustParse(tc.release)
		if err := Gate(envelope, at); (err == nil) != tc.want {
			t.Errorf("a cluster at %s, %v: %v", at, tc.command, err)
		}
		if opened, _ := Open(envelope, at); proto.Equal(opened, tc.command) != tc.want {
			t.Errorf("a binary of %s read %v as %v", at, tc.command, opened)
		}
	}
}

func TestUnpackAliasesTheEntryAndOpenDoesNot(t *testing.T) {
	envelope, _ := Seal(put)
	entry, _ := Pack(&recordpb.Proposal{Member: 1, Envelopes: []*recordpb.Envelope{envelope}})
	proposals, err := Unpack(entry)
	if err != nil {
		t.Fatal(err)
	}
	unpacked := proposals[0].Envelopes[0]
	opened, err := Open(unpacked, first())
	clear(entry)
	if err != nil || !proto.Equal(opened, put) {
		t.Errorf("with the entry cleared, the command is %v, %v", opened, err)
	}
	if unpacked.Command[0] != 0 {
		t.Error("Unpack has copied the command")
	}
}

func TestACutEntryIsAnError(t *testing.T) {
	envelope, _ := Seal(put)
	entry, _ := Pack(&recordpb.Proposal{Member: 1, Envelopes: []*recordpb.Envelope{envelope}})
	for size := 1; size < len(entry); size++ {
		if proposals, err := Unpack(entry[:size]); err == nil {
			t.Errorf("%d of %d bytes gave %v", size, len(entry), proposals)
		}
	}
}

func FuzzEntry(f *testing.F) {
	for _, c := range []*recordpb.Command{put, checkpoint} {
		envelope, _ := Seal(c)
		envelope.Sequence = 4
		entry, _ := Pack(&recordpb.Proposal{Member: 1, Boot: 2, Floor: 3, Envelopes: []*recordpb.Envelope{envelope}})
		f.Add(entry)
	}
	oldest := version.MustParse("3.4")
	f.Fuzz(func(t *testing.T, entry []byte) {
		proposals, err := Unpack(entry)
		var want recordpb.Entry
		valid := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(entry, &want) == nil
		if valid != (err == nil) || valid && !proto.Equal(&want, &recordpb.Entry{Proposals: proposals}) {
			t.Fatalf("unpacked %v as %v: %v", &want, proposals, err)
		}
		for _, p := range proposals {
			for _, envelope := range p.Envelopes {
				if c, err := Open(envelope, oldest); err == nil && Needs(c) != oldest {
					t.Fatalf("the oldest release opened %v", c)
				}
			}
		}
	})
}
