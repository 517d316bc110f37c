package closing

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

func corruption[ID ~uint64](id ID) *pb.AlarmMember {
	return &pb.AlarmMember{Alarm: pb.AlarmType_CORRUPT, MemberID: uint64(id)}
}

func TestAbandonFailsAtEveryRequest(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		closed := s.closed(t)
		closed.alarms, closed.leases = []*pb.AlarmMember{corruption(move.FenceOf(rungID, 2))}, map[int64]int64{1: 5}
		failEach(t, closed,
			func(f *fake) error { _, err := s.abandon(t, f, false); return err },
			func(f *fake) {
				_, err := s.abandon(t, f, false)
				must(t, err)
				if f.expect(t, s.users); len(f.alarms) > 0 || f.leases[1] != 60 {
					t.Fatalf("the source has the alarms %v and the leases %v", f.alarms, f.leases)
				}
			})
	})
}

func TestAbandonGivesRungTimeToNotice(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		f := s.closed(t)
		f.alarms, f.leases = []*pb.AlarmMember{corruption(move.FenceOf(rungID, 1<<20))}, map[int64]int64{1: 5, 2: 0, 3: 7}
		var deleted time.Time
		f.before = func(request any) {
			if r, is := request.(*pb.AuthUserDeleteRequest); is && r.Name == User {
				deleted = time.Now()
			}
			if (f.changes > 1 || len(f.alarms) == 0) && (deleted.IsZero() || time.Since(deleted) < Notice) {
				t.Errorf("the source was changed before Rung could notice")
			}
		}
		f.changes = 0
		done, err := s.abandon(t, f, false)
		must(t, err)
		if !done.Closed || done.Broken || done.Marked || done.ClusterID != rungID || done.Revision != fakeRevision ||
			done.Renewed != 2 || done.AuthOn != s.users.Enabled || len(done.Failures) > 0 {
			t.Errorf("Abandon = %+v", done)
		}
		if want := map[int64]int64{1: 60, 2: 0, 3: 60}; !maps.Equal(f.leases, want) || f.openStreams > 0 {
			t.Errorf("the source has the leases %v and %d streams that were not closed", f.leases, f.openStreams)
		}
	})
}

func TestAbandonLiftsOnlyFences(t *testing.T) {
	const removedMember = 0x91bc3c398fb3c146
	own := []*pb.AlarmMember{
		corruption[uint64](0), corruption[uint64](5), corruption[uint64](fakeMember), corruption[uint64](7<<32 | 1), corruption[uint64](removedMember),
		{Alarm: pb.AlarmType_NOSPACE, MemberID: uint64(move.FenceOf(rungID, 1))},
	}
	f := newFake(t, users(false))
	f.alarms, f.leases = append(slices.Clone(own), corruption(move.FenceOf(rungID, 2))), map[int64]int64{1: 0, 2: 9}
	done, err := operator{}.abandon(t, f, false)
	must(t, err)
	if !slices.Equal(f.alarms, own) || len(done.Alarms) != len(own) {
		t.Errorf("the alarms %v are left, and %v are reported", f.alarms, done.Alarms)
	}
	// The alarms refuse the mark, but the lease that has run out does not hold up the other.
	if done.Marked || len(done.Failures) != 1 || done.Renewed != 1 || f.leases[2] != 60 {
		t.Errorf("Abandon = %+v, with the leases %v", done, f.leases)
	}
}

func TestAbandonMarksASourceThatIsNotClosed(t *testing.T) {
	s := setups["root's password"]
	f := newFake(t, s.users)
	for range 2 {
		done, err := s.abandon(t, f, false)
		if must(t, err); !done.Marked || done.Begun || done.Renewed != 0 || f.leases[MarkID] == 0 || f.changes > 0 {
			t.Errorf("Abandon = %+v, with the leases %v", done, f.leases)
		}
	}
}

func TestAbandonNeedsForceAfterFinalize(t *testing.T) {
	s := setups["root's password"]
	for name, c := range map[string]struct{ closed, final, needsForce bool }{
		"a broken trail":          {closed: true},
		"a final record":          {closed: true, final: true, needsForce: true},
		"a fence without closing": {needsForce: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake(t, s.users)
				if c.closed {
					must(t, Close(t.Context(), s.rung(f), closingOf(s.users), true))
					must(t, Close(t.Context(), s.rung(f), Closing{ClusterID: rungID, Key: key, Users: s.users, Final: c.final}, true))
				}
				f.alarms = []*pb.AlarmMember{corruption(move.FinalFence(rungID))}
				if before := f.state(t); c.needsForce {
					_, err := s.abandon(t, f, false)
					wantErr(t, err, ErrFinal)
					f.expect(t, before)
				}
				done, err := s.abandon(t, f, c.needsForce)
				if must(t, err); !done.Broken || len(f.alarms) > 0 || !done.Marked {
					t.Errorf("Abandon = %+v, and left %v", done, f.alarms)
				}
				f.expect(t, s.users)
			})
		})
	}
}

func TestAbandonTakesATokenThatWasSignedElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setups["an admin's certificate"]
		f := s.closed(t)
		_, err := Abandon(t.Context(), Enter(link{fake: f}, Credentials{JWT: "1000000 kube"}, time.Second), false)
		must(t, err)
		f.expect(t, s.users)
	})
}

func TestAbandonOutlastsAClosingThatIsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setups["no users"]
		f := newFake(t, s.users)
		f.do(t, userAdd(rescue, account{}))
		closed := make(chan error)
		time.AfterFunc(Notice/2, func() { closed <- Close(t.Context(), s.rung(f), closingOf(s.users), false) })
		done, err := s.abandon(t, f, false)
		must(t, <-closed)
		if must(t, err); !done.Closed {
			t.Errorf("Abandon = %+v", done)
		}
		f.expect(t, s.users)
	})
}

func TestAbandonIsForAdmins(t *testing.T) {
	f := setups["root's password"].closed(t)
	before := f.state(t)
	for _, o := range []operator{{}, {Login: Login{"root", "wrong"}}, {Login: Login{"alice", "a"}}, {Login: Login{"kube", ""}}, {certificate: "bob"}} {
		_, err := o.abandon(t, f, true)
		wantErr(t, err, ErrNoWayIn)
	}
	f.expect(t, before)
}
