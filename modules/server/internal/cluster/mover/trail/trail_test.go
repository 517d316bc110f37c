package trail_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

type fixture struct {
	*st.Move
	t       *testing.T
	running atomic.Pointer[trail.Trail]
}

// takeOver returns a cluster that has taken over from a source after some requests.
func takeOver(t *testing.T, requests ...proto.Message) *fixture {
	s := st.New(t, st.Version)
	s.Do(requests...)
	f := &fixture{Move: st.Follow(s), t: t}
	f.TakeOver(nil)
	return f
}

func (f *fixture) run() (wait func() error) {
	member := f.Member()
	return st.Run(f.t, func(ctx context.Context) error {
		return trail.Run(ctx, f.Local, f.Local.State(), member, f.running.Store)
	})
}

func (f *fixture) caughtUp() {
	f.t.Helper()
	f.Equal()
	st.Await(f.t, "the record of the trail", func() bool { return f.Local.State().Trailed == f.Local.Revision() })
}

// ends checks whether a trail has ended for good, or is to be run again.
func ends(t *testing.T, err error, text string, forGood bool) {
	t.Helper()
	st.Fails(t, err, text)
	if _, is := errors.AsType[verify.Divergence](err); is != forGood {
		t.Fatalf("whether %q is a divergence: %t", err, is)
	}
}

func TestKeysAndLeasesAreReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := takeOver(t, &pb.LeaseGrantRequest{ID: 1, TTL: 4}, st.Leased("a", 1))
		// One lease has ended before the replay meets it, and another's ID is used again.
		f.Node.Do(&pb.LeaseGrantRequest{ID: 2, TTL: 20}, st.Leased("b", 2), &pb.LeaseRevokeRequest{ID: 2})
		f.Node.Do(&pb.LeaseRevokeRequest{ID: 1}, &pb.LeaseGrantRequest{ID: 1, TTL: 8}, st.Leased("a", 1))
		f.Source.Do(&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: uint64(move.FenceOf(f.Local.ID, f.Local.State().Attempt))})
		f.run()
		f.caughtUp()
		f.Node.Do(st.Txn(st.Put("c", "1"), st.Delete("a", "")), &pb.LeaseGrantRequest{ID: 3, TTL: 30})
		f.caughtUp()

		renewals := f.Source.Calls("LeaseKeepAlive")
		f.Node.Do(&pb.CompactionRequest{Revision: 4})
		time.Sleep(8 * time.Second)
		if n := f.Source.Calls("LeaseKeepAlive") - renewals; n < 3 || f.Source.Node().Keys.CompactRevision() != 4 {
			t.Fatalf("the source got %d renewals, and is compacted at revision %d", n, f.Source.Node().Keys.CompactRevision())
		}
	})
}

func TestARevisionWhoseAnswerWasLostIsNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := takeOver(t)
		f.Node.Do(st.Put("a", "1"), st.Put("a", "2"))
		f.Source.LoseAnswer("Txn")
		ends(t, f.run()(), "lost", false)
		st.Fails(t, f.running.Load().Unbroken(), "interrupted")
		f.run()
		if f.caughtUp(); f.Source.Calls("Txn") != 2 {
			t.Fatalf("two revisions took %d transactions", f.Source.Calls("Txn"))
		}
	})
}

func TestALateRequestChangesNothingTwice(t *testing.T) {
	for _, overtakes := range []bool{false, true} {
		t.Run(fmt.Sprint("it overtakes its repeat: ", overtakes), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := takeOver(t, st.Put("a", "0"))
				f.Node.Do(st.Put("a", "1"), st.Put("a", "2"))
				arrive := f.Source.Delay("Txn")
				ends(t, f.run()(), "lost", false)
				if overtakes {
					f.Source.OnNext("Txn", func(serve func() error) error { arrive(); return serve() })
					ends(t, f.run()(), "was to be replayed", false)
				}
				f.run()
				if f.caughtUp(); !overtakes {
					arrive()
				}
				f.Node.Do(st.Put("a", "3"))
				f.caughtUp()
			})
		})
	}
}

func TestAForeignWriteEndsTheTrail(t *testing.T) {
	for name, own := range map[string][]proto.Message{
		"past this cluster's revision": nil,
		"in place of one of its own":   {st.Put("a", "ours"), st.Put("b", "")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := takeOver(t)
				f.Node.Do(own...)
				f.Source.Do(st.Put("a", "theirs"))
				ends(t, f.run()(), `revision 2 of the source changed key "a"`, true)
				if trailed, reached := f.Local.State().Trailed, f.Source.Node().Keys.Revision(); trailed != 1 || reached != 2 {
					t.Fatalf("revision %d is recorded, and the source is at %d", trailed, reached)
				}
			})
		})
	}
}

func TestAllKeysAreComparedWhereTheSourceHasCompacted(t *testing.T) {
	for value, failure := range map[string]string{"1": "", "foreign": "differs from the source at revision 4"} {
		t.Run(value, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := takeOver(t)
				f.Node.Do(st.Put("a", "1"), st.Put("b", "1"), st.Put("c", "1"), st.Put("d", "1"))
				f.Source.Do(st.Put("a", value), st.Put("b", "1"), st.Put("c", "1"), &pb.CompactionRequest{Revision: 4})
				if wait := f.run(); failure != "" {
					ends(t, wait(), failure, true)
				} else {
					st.Await(t, "the last revision", func() bool { return f.Local.State().Trailed == 5 })
				}
			})
		})
	}
}

func TestARestoredSourceEndsTheTrail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := takeOver(t)
		backup, wait := f.Source.Backup(), f.run()
		f.Node.Do(st.Put("a", "1"))
		f.caughtUp()
		f.Source.Restore(backup, st.ClusterID)
		ends(t, wait(), "Unavailable", false)
		ends(t, f.run()(), "gone back from revision 2 to 1", true)
	})
}

// each returns n requests for the keys k00, k01 and so on.
func each(n int, request func(i int, key string) proto.Message) (requests []proto.Message) {
	for i := range n {
		requests = append(requests, request(i, fmt.Sprintf("k%02d", i)))
	}
	return requests
}

// Each of these is within the source's limits as a client sends it, and not with one
// operation for each key.
func TestARevisionThatOnlyFitsShortened(t *testing.T) {
	puts := each(60, func(_ int, key string) proto.Message { return st.Put(key, "v") })
	large := strings.Repeat("v", st.MaxRequestBytes*2/3)
	touch := func(key string) proto.Message { return &pb.PutRequest{Key: []byte(key), IgnoreValue: true} }
	six := func(from int) proto.Message {
		return st.Txn(st.Txn(puts[from:from+2]...), st.Txn(puts[from+2:from+4]...), st.Txn(puts[from+4:from+6]...))
	}
	for name, c := range map[string]struct {
		before  []proto.Message
		request proto.Message
	}{
		"a range":                {puts, st.Delete("k01", "k59")},
		"ranges around a put":    {puts, st.Txn(st.Delete("k00", "k295"), st.Delete("k30", "l"), st.Put("k296", ""))},
		"values that are kept":   {[]proto.Message{st.Put("a", large), st.Put("b", large)}, st.Txn(touch("a"), touch("b"))},
		"a request at the limit": {nil, st.Put(strings.Repeat("k", 100), strings.Repeat("v", st.MaxRequestBytes-120))},
		"two levels":             {nil, st.Txn(st.Txn(puts[:5]...), st.Txn(puts[5:10]...), st.Txn(puts[10:15]...))},
		"three levels":           {nil, st.Txn(six(0), six(6), six(12))},
		"a lease with scattered keys": {
			append([]proto.Message{&pb.LeaseGrantRequest{ID: 1, TTL: 10}}, each(60, func(i int, key string) proto.Message { return st.Leased(key, int64(i%2)) })...),
			&pb.LeaseRevokeRequest{ID: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := takeOver(t, c.before...)
				f.Node.Do(c.request)
				f.run()
				f.caughtUp()
			})
		})
	}
}

func TestARevisionThatTheSourceRefusesEndsTheTrail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := takeOver(t)
		f.Node.Do(st.Put("a", strings.Repeat("v", st.MaxRequestBytes+1)))
		ends(t, f.run()(), "refuses revision 2", true)
	})
}

func TestDrainLeavesTheSourceEqualAndKeepsTheTrailOffIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := takeOver(t)
		wait := f.run()
		st.Await(t, "the replay", func() bool { return f.running.Load() != nil })
		f.Node.Do(st.Put("a", "1"), &pb.LeaseGrantRequest{ID: 1, TTL: 10})
		f.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Back{Back: true}})
		returning, cancel := context.WithCancel(t.Context())
		defer cancel()
		statetest.Check(t, f.running.Load().Drain(returning, 2))
		statetest.Equal(t, f.Source.Node().Content(), f.Node.Content())

		// A client of the source is granted a lease, which the copy has yet to get.
		f.Source.Do(&pb.LeaseGrantRequest{ID: 2, TTL: 10})
		f.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_HandBack{HandBack: 2}})
		entries := f.Source.Node().Entries()
		cancel()
		if ends(t, wait(), "the move has gone on", false); f.Source.Node().Entries() != entries {
			t.Fatal("the trail changed a source that decides")
		}
	})
}
