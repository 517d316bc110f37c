package watch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

func TestCreateAndCancel(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect()
	c.create("a", "", &create{WatchId: 1})
	c.create("b", "", &create{})
	c.create("c", "", &create{})
	c.expect("#1 @1 created", "#0 @1 created", "#2 @1 created")

	c.create("a", "", &create{WatchId: 2})
	c.create("b", "a", &create{})
	c.create("a", "", &create{StartRevision: -1})
	c.create("secret", "", &create{})
	c.expect(
		"#-1 @1 created canceled: mvcc: duplicate watch ID provided on the WatchStream",
		"#-1 @1 created canceled: mvcc: watcher range is empty",
		"#-1 @1 created canceled: etcdserver: mvcc: required revision has been compacted",
		"#-1 @1 created canceled: rpc error: code = PermissionDenied desc = etcdserver: permission denied",
	)

	check(t, c.Send(&pb.WatchRequest{}))
	c.cancel(77)
	c.cancel(1)
	c.expect("#1 @1 canceled")
	check(t, c.CloseSend())
	f.apply("a=1", "b=2")
	c.expect("#0 @3 3:b=2")
}

func TestPastPresentAndFuture(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply("a=1 z=1", "a=2", "a")
	c := f.connect()
	c.create("a", "b", &create{StartRevision: 2, PrevKv: true})
	c.expect("#0 @4 created", "#0 @4 2:a=1 3:a=2(was 1) 4:a(was 2)")
	future := f.connect()
	future.create("", "\x00", &create{StartRevision: 7})
	future.expect("#0 @4 created")

	f.apply("a=3")
	c.expect("#0 @5 5:a=3")
	f.apply("a=4", "z=2 aa=1")
	c.expect("#0 @7 6:a=4(was 3) 7:aa=1")
	future.expect("#0 @7 7:z=2 7:aa=1")
	f.apply("aa")
	c.expect("#0 @8 8:aa(was 1)")
	future.expect("#0 @8 8:aa")
}

func TestFilters(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply("a=1", "a")
	c := f.connect()
	c.create("a", "", &create{StartRevision: 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NODELETE}})
	c.expect("#0 @3 created", "#0 @3 2:a=1")
	c.create("a", "", &create{StartRevision: 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}})
	c.expect("#1 @3 created", "#1 @3 3:a")
	f.apply("a=2", "a")
	c.expect("#0 @4 4:a=2", "#1 @5 5:a")
}

func TestCompaction(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply("a=1", "a", "a=2", "a=3")
	f.compact(3)
	c := f.connect()
	c.create("a", "", &create{StartRevision: 2})
	c.expect("#0 @5 created", "#0 @0 canceled compacted at 3")
	c.create("a", "", &create{StartRevision: 3, PrevKv: true})
	c.expect("#1 @5 created", "#1 @5 3:a 4:a=2 5:a=3(was 2)")
	c.askProgress()
	c.expect("#-1 @5")
	c.cancel(0)
	c.expect("#0 @5 canceled")
}

func TestFragments(t *testing.T) {
	f, big := newFixture(t, Config{FragmentBytes: 1000}), strings.Repeat("v", 400)
	whole, split := f.connect(), f.connect()
	whole.create("a", "z", &create{})
	split.create("a", "z", &create{Fragment: true})
	whole.expect("#0 @1 created")
	split.expect("#0 @1 created")
	f.apply("a="+big+" b="+big+" c="+big, "d="+big+big+big)
	whole.expect("#0 @3 2:a=vvv 2:b=vvv 2:c=vvv 3:d=vvv")
	split.expect("#0 @2 fragment 2:a=vvv 2:b=vvv", "#0 @2 2:c=vvv", "#0 @3 3:d=vvv")
}

func TestProgressRequest(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect()
	c.askProgress() // nothing to report on
	c.create("a", "", &create{})
	c.expect("#0 @1 created")
	f.apply("a=1", "b=1")
	c.askProgress()
	c.expect("#0 @2 2:a=1", "#-1 @3")

	c.create("a", "", &create{StartRevision: 9})
	c.askProgress() // would move the new watcher back
	c.cancel(1)
	c.askProgress()
	c.expect("#1 @3 created", "#1 @3 canceled", "#-1 @3")
}

func TestProgressNotify(t *testing.T) {
	f := newFixture(t, Config{ProgressInterval: time.Nanosecond})
	f.apply("b=1")
	c := f.connect()
	c.create("a", "", &create{})
	c.create("a", "", &create{ProgressNotify: true, StartRevision: 9})
	c.create("a", "", &create{ProgressNotify: true})
	c.expect("#0 @2 created", "#1 @2 created", "#2 @2 created", "#2 @2", "#2 @2")
}

func TestSnapshotInstall(t *testing.T) {
	f, leader := newFixture(t, Config{}), newData(t)
	current, future := f.connect(), f.connect()
	current.create("a", "", &create{})
	future.create("a", "", &create{StartRevision: 4})
	current.expect("#0 @1 created")
	future.expect("#0 @1 created")

	f.apply("a=1")
	leader.apply("a=1", "a=2", "a=3")
	f.install(leader)
	current.expect("#0 @2 2:a=1", "#0 @4 3:a=2 4:a=3")
	future.expect("#0 @4 4:a=3")
	f.apply("a=4")
	current.expect("#0 @5 5:a=4")

	leader = newData(t)
	leader.apply("a=1", "a=2", "a=3", "a=4", "a=5", "a=6")
	leader.compact(7)
	f.install(leader)
	current.expect("#0 @0 canceled compacted at 7")
}

func TestAMemberThatLagsBehindAJumpCancelsNoWatcher(t *testing.T) {
	const jumped = 6_000_000_000_000
	leader := newData(t)
	leader.write(func(w *mvcc.Writer) { w.Jump(jumped) })
	leader.apply("a=1")
	var f *fixture
	var reachable atomic.Bool
	f = newFixture(t, Config{CatchUp: func(context.Context) error {
		if !reachable.Load() {
			return rpctypes.ErrGRPCTimeout
		}
		return f.store.Load(leader.backend)
	}})

	cutOff := f.connect()
	cutOff.create("a", "", &create{StartRevision: jumped + 1})
	if resp, err := cutOff.Recv(); !errors.Is(err, rpctypes.ErrGRPCTimeout) {
		t.Fatalf("a member that is cut off gives %v and %v", resp, err)
	}

	reachable.Store(true)
	c := f.connect()
	c.create("a", "", &create{StartRevision: jumped + 1})
	c.expect("#0 @6000000000001 created", "#0 @6000000000001 6000000000001:a=1")
	c.create("a", "", &create{StartRevision: 2 * jumped})
	c.expect("#1 @6000000000001 created", "#1 @0 canceled compacted at 6000000000001")
}

func TestWatchersAroundTwoGaps(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply("a=1")
	current, ahead := f.connect(), f.connect()
	current.create("a", "", &create{StartRevision: 3})
	ahead.create("a", "", &create{StartRevision: 4})
	current.expect("#0 @2 created")
	ahead.expect("#0 @2 created")
	f.write(func(w *mvcc.Writer) { w.Jump(100) })
	ahead.expect("#0 @0 canceled compacted at 100")
	f.apply("a=2")
	current.expect("#0 @101 101:a=2")
	f.write(func(w *mvcc.Writer) { w.Jump(200) })
	f.apply("a=3")
	current.expect("#0 @201 201:a=3")

	for from, want := range map[int64]string{
		2: "#0 @201 2:a=1 101:a=2 201:a=3", 3: "#0 @201 101:a=2 201:a=3", 99: "#0 @0 canceled compacted at 100",
		102: "#0 @201 201:a=3", 103: "#0 @0 canceled compacted at 200", 200: "#0 @201 201:a=3",
	} {
		c := f.connect()
		c.create("a", "", &create{StartRevision: from})
		c.expect("#0 @201 created", want)
	}
}

func TestManyWatchersOfOnePrefix(t *testing.T) {
	const watchers = 1000
	f := newFixture(t, Config{})
	f.apply("a=0")
	c := f.connect()
	for id := range watchers {
		c.create("a", "b", &create{PrevKv: id%100 == 0})
		c.next()
	}
	f.apply("a=1", "b=1")
	for id := range watchers {
		want := fmt.Sprintf("#%d @3 3:a=1", id)
		if id%100 == 0 {
			want += "(was 0)"
		}
		c.expect(want)
	}
}

func TestInterruptEndsABlockedStream(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect()
	c.create("a", "", &create{})
	c.next()
	for range 12 {
		f.apply("a=" + strings.Repeat("v", 1<<20))
	}
	eventually(t, "the stream is sending", func() bool { return f.service.Stats().EventsSent > 0 })
	f.interrupt(rpctypes.ErrGRPCNoLeader)
	eventually(t, "the stream ends unread", func() bool { return f.service.Stats().Streams == 0 })
	for {
		if _, err := c.Recv(); err != nil {
			if !errors.Is(err, rpctypes.ErrGRPCNoLeader) {
				t.Error(err)
			}
			return
		}
	}
}

func TestCloseEndsStreams(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect()
	c.create("a", "", &create{})
	c.next()
	f.service.Close()
	for _, c := range []client{c, f.connect()} {
		if _, err := c.Recv(); !errors.Is(err, rpctypes.ErrGRPCStopped) {
			t.Error(err)
		}
	}
}

func TestAwait(t *testing.T) {
	f := newFixture(t, Config{})
	f.apply("a=1", "b=1")
	await := func(ctx context.Context, from int64) string {
		events, err := f.service.Await(ctx, []byte("a"), nil, from)
		return fmt.Sprint(describe(&pb.WatchResponse{Header: &pb.ResponseHeader{}, Events: events}), " ", err)
	}
	expect := func(got, want string) {
		t.Helper()
		if !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect(await(t.Context(), 2), "@0 2:a=1 <nil>")

	result := make(chan string)
	go func() { result <- await(t.Context(), 3) }()
	f.apply("b=2")
	f.install(f.data)
	f.apply("a")
	expect(<-result, "@0 5:a <nil>")

	f.compact(4)
	expect(await(t.Context(), 3), "has been compacted")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("the cause"))
	expect(await(ctx, 9), "the cause")
}
