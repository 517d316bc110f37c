package integrity

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// testCluster is three real state machines, whose entries the test chooses. The
// first leads. It runs in a bubble, so time passes only when all are idle.
type testCluster struct {
	consensus.Transport
	t       *testing.T
	members []*testMember
	// mu orders the entries.
	mu sync.Mutex
}

type testMember struct {
	*statetest.Member
	*Checker
	// down and earlierBuild are guarded by the cluster's mutex.
	down, earlierBuild bool
}

func inCluster(t *testing.T, test func(*testCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &testCluster{t: t}
		for range 3 {
			c.members = append(c.members, &testMember{Member: statetest.Found(t, release.Stamped().Version())})
		}
		for _, m := range c.members {
			m.Apply(m.Cluster(membership.Add(membership.Member{ID: 2, PeerURLs: []string{"http://127.0.0.1:2"}, Learner: true}, 2)))
			m.Apply(m.Cluster(membership.Add(membership.Member{ID: 3, PeerURLs: []string{"http://127.0.0.1:3"}, Learner: true}, 2)))
		}
		for i, id := range []consensus.ID{c.members[0].Dir.Stamp().MemberID, 2, 3} {
			m := c.members[i]
			m.Checker = &Checker{
				Self: id, State: m.Parts, Machine: m.Member.Machine, Transport: c, Logger: slog.New(slog.DiscardHandler),
				IsLeader: func() bool { return i == 0 }, Propose: c.propose,
				Transfer: func(context.Context, consensus.ID) error { return nil }, Barrier: func(context.Context) error { return nil },
			}
		}
		test(c)
	})
}

func (c *testCluster) run() {
	var running sync.WaitGroup
	running.Go(func() { c.members[0].Run(c.t.Context()) })
	c.t.Cleanup(running.Wait)
}

func (*testCluster) Serve(consensus.Handler) func() { return func() {} }

func (c *testCluster) Call(ctx context.Context, to consensus.ID, request []byte) ([]byte, error) {
	c.mu.Lock()
	m := *c.members[slices.IndexFunc(c.members, func(m *testMember) bool { return m.Self == to })]
	c.mu.Unlock()
	if m.down {
		return nil, consensus.ErrUnreachable
	}
	if m.earlierBuild {
		var q question
		statetest.Check(c.t, json.Unmarshal(request, &q))
		return encode(m.hashes(ctx, question{Revision: q.Revision, Compacted: q.Compacted}))
	}
	return m.serve(ctx, 0, request)
}

func (c *testCluster) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *testCluster) propose(_ context.Context, command *recordpb.Command) (proto.Message, error) {
	c.apply(command)
	return nil, nil
}

func (c *testCluster) apply(command *recordpb.Command) { c.fork(0, command, command) }

// fork has one member apply another command than the rest.
func (c *testCluster) fork(odd int, its, others *recordpb.Command) {
	c.set(func() {
		for i, m := range c.members {
			m.Apply(map[bool]*recordpb.Command{true: its, false: others}[i == odd])
		}
	})
}

func (c *testCluster) fill(mebibytes int) {
	for range mebibytes * 4 {
		c.apply(statetest.Put("filler", strings.Repeat("x", 256<<10)))
	}
}

func (c *testCluster) expectAlarms(after time.Duration, want ...consensus.ID) {
	c.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got []consensus.ID
	for _, a := range c.members[0].Alarms.All() {
		got = append(got, a.Member)
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the alarms name %v, want %v", got, want)
	}
}

func grant(id, ttl int64) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Lease{Lease: &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: &recordpb.LeaseGrant{Id: id, Ttl: ttl}}}}}
}

func addUser(hashedPassword string) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Auth{Auth: &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserAdd{
		UserAdd: &pb.AuthUserAddRequest{Name: "eve", HashedPassword: hashedPassword},
	}}}}
}

func permit(key string) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Auth{Auth: &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleGrantPermission{
		RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: "reader", Perm: &authpb.Permission{Key: []byte(key)}},
	}}}}
}

func TestAMemberThatAppliesAnEntryOtherwiseIsNamedWithinTwoSeconds(t *testing.T) {
	for name, commands := range map[string][2]*recordpb.Command{
		"a value":        {statetest.Put("k", "1"), statetest.Put("k", "2")},
		"a key":          {statetest.Put("k", "1"), statetest.Put("l", "1")},
		"a lost write":   {grant(5, 60), statetest.Put("k", "1")},
		"a lease":        {grant(5, 60), grant(6, 60)},
		"a lease's time": {grant(5, 60), grant(5, 61)},
		"a password":     {addUser("b25l"), addUser("dHdv")},
		"a permission":   {permit("x"), permit("y")},
	} {
		for odd, role := range []string{"leader", "follower"} {
			t.Run(name+" on the "+role, func(t *testing.T) {
				inCluster(t, func(c *testCluster) {
					for _, m := range c.members {
						m.Populate()
					}
					c.run()
					c.expectAlarms(time.Minute)
					c.fork(odd, commands[0], commands[1])
					c.expectAlarms(2*time.Second, c.members[odd].Self)
					for i, m := range c.members {
						if m.Suspect() != (i == odd) {
							t.Errorf("member %d is suspect: %t", i, m.Suspect())
						}
					}
				})
			})
		}
	}
}

func TestOldRowsThatDifferAreFoundAtABoundedRateAndAgainAfterADisarm(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.fill(12)
		c.fork(2, statetest.Put("old", "1"), statetest.Put("old", "2"))
		c.run()
		c.expectAlarms(2 * time.Second)
		c.expectAlarms(time.Second, 3)
		c.apply(&recordpb.Command{Op: &recordpb.Command_Alarm{Alarm: &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: 3, Alarm: pb.AlarmType_CORRUPT}}})
		c.expectAlarms(time.Second, 3)
	})
}

func TestAnIndexThatDiffersIsFoundAlthoughTheHistoryAgrees(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		for i := range 600 {
			c.apply(statetest.Put(fmt.Sprintf("%02000d", i), ""))
		}
		c.apply(statetest.Put("k", "1"))
		odd := c.members[1]
		var older []byte
		odd.Read(func(view backend.View) { older, _, _ = view.Get(tables.Keys, []byte("k")) })
		c.apply(statetest.Put("k", "2"))
		c.members[0].Interval = time.Minute
		c.run()
		c.expectAlarms(time.Minute + 10*time.Second)
		statetest.Check(t, odd.Member.Machine.Update(func(b backend.Batch) error { return b.Put(tables.Keys, []byte("k"), older) }))
		c.expectAlarms(time.Minute, 2)
	})
}

func TestAScanCrossesAGapInTheRevisions(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.fork(1, statetest.Put("old", "1"), statetest.Put("old", "2"))
		for _, m := range c.members {
			statetest.Check(t, m.Member.Machine.UpdateKeys(func(w *mvcc.Writer) error { w.JumpTo(1e14, 0); return nil }))
		}
		c.apply(statetest.Put("new", "1"))
		c.run()
		c.expectAlarms(2*time.Second, 2)
	})
}

func TestAMemberThatAScanMissedIsComparedWhenItAnswers(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.fill(2)
		c.fork(2, statetest.Put("old", "1"), statetest.Put("old", "2"))
		c.run()
		c.expectAlarms(time.Second + time.Millisecond)
		c.set(func() { c.members[2].down = true })
		c.expectAlarms(time.Hour)
		c.set(func() { c.members[2].down = false })
		c.expectAlarms(2*time.Second, 3)
	})
}

func TestTwoThatDifferBothStopUntilTheThirdDecides(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.members[2].down = true
		c.run()
		c.expectAlarms(time.Minute)
		c.fork(0, statetest.Put("k", "1"), statetest.Put("k", "2"))
		c.expectAlarms(2 * time.Second)
		c.expectAlarms(5*time.Second, alarm.Everyone)
		if !c.members[0].Suspect() || !c.members[1].Suspect() {
			t.Error("a member may go on serving")
		}
		c.set(func() { c.members[2].down = false })
		c.expectAlarms(2*time.Second, c.members[0].Self, alarm.Everyone)
	})
}

func TestAMemberThatStartsOnOtherDataNamesItself(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.members[1].CheckNewest(c.t.Context())
		c.expectAlarms(0)
		c.fork(1, statetest.Put("k", "1"), statetest.Put("k", "2"))
		c.members[1].CheckNewest(c.t.Context())
		c.expectAlarms(0, 2)
	})
}

func TestAMemberThatNeverAppliesItsAlarmIsTold(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		odd := c.members[2]
		c.apply(statetest.Put("k", "1"))
		for range 5 {
			odd.Apply(statetest.Put("ahead", "1"))
		}
		for _, m := range c.members[:2] {
			m.Apply(alarm.Raise(odd.Self, pb.AlarmType_CORRUPT))
		}
		c.run()
		c.expectAlarms(2*time.Second, odd.Self)
		if !odd.Suspect() {
			t.Error("the member may go on serving")
		}
	})
}

func TestAScanDoesNotGoOnInAHistoryThatHasReplacedItsOwn(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.fill(12)
		c.run()
		c.expectAlarms(time.Second + time.Millisecond)
		// A move seeds a shorter history, which the members then mirror at their own pace.
		for i, m := range c.members {
			statetest.Check(t, m.Member.Machine.UpdateKeys(func(w *mvcc.Writer) error { _, err := w.ClearSome(); return err }))
			for range 20 + i {
				m.Apply(statetest.Put("mirrored", "1"))
			}
		}
		c.expectAlarms(500 * time.Millisecond)
	})
}

func TestALeaderThatIsNamedHandsOverOnlyToAVoterThatIsNot(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		leader, successors := c.members[0], make(chan consensus.ID, 100)
		leader.Transfer = func(_ context.Context, to consensus.ID) error { successors <- to; return nil }
		c.apply(leader.Cluster(membership.Promote(2)))
		c.apply(alarm.Raise(2, pb.AlarmType_CORRUPT))
		c.apply(alarm.Raise(leader.Self, pb.AlarmType_CORRUPT))
		c.run()
		time.Sleep(10*time.Second + time.Millisecond)
		if len(successors) > 0 {
			t.Fatalf("it handed over to member %s", <-successors)
		}
		c.apply(leader.Cluster(membership.Promote(3)))
		time.Sleep(time.Second)
		if len(successors) != 1 || <-successors != 3 {
			t.Fatal("it did not hand over to the sound voter")
		}
	})
}

func TestAnAlarmForNoMemberStopsNoReads(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.run()
		c.apply(alarm.Raise(0, pb.AlarmType_CORRUPT))
		c.expectAlarms(time.Minute, 0)
		if slices.ContainsFunc(c.members, func(m *testMember) bool { return m.Suspect() }) {
			t.Error("a member refuses reads")
		}
	})
}

func TestAnEarlierBuildIsComparedByItsWholeHash(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.members[2].earlierBuild, c.members[0].Interval = true, time.Minute
		c.apply(statetest.Put("k", "1"))
		c.run()
		c.expectAlarms(time.Hour)
		c.fork(2, statetest.Put("k", "1"), statetest.Put("k", "2"))
		c.expectAlarms(time.Minute, 3)
	})
}

func TestAnEarlierBuildIsComparedAtCompactions(t *testing.T) {
	inCluster(t, func(c *testCluster) {
		c.members[2].earlierBuild, c.members[0].CompactionInterval = true, time.Minute
		c.fork(2, statetest.Put("k", "1"), statetest.Put("k", "2"))
		c.run()
		c.expectAlarms(time.Hour)
		for _, m := range c.members {
			m.Compact(2)
		}
		c.expectAlarms(time.Minute, 3)
	})
}

func FuzzQuestion(f *testing.F) {
	f.Add([]byte(`{"index":2,"from":{"revision":-1,"sub":7},"through":9223372036854775807,"named":[1]}`))
	f.Add([]byte(`{"index":2,"keys_at":-5,"key":"YQ=="}`))
	m := statetest.Found(f, release.Stamped().Version())
	m.Populate()
	c := &Checker{State: m.Parts, Machine: m.Machine, Barrier: func(context.Context) error { return nil }, Logger: slog.New(slog.DiscardHandler)}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	f.Fuzz(func(t *testing.T, request []byte) {
		if reply, err := c.serve(ended, 1, request); err == nil && !json.Valid(reply) {
			t.Fatalf("the answer is %q", reply)
		}
	})
}
