package proposer

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

const (
	self         consensus.ID = 1
	inquireAfter              = time.Second
	timeout                   = 7 * time.Second
)

// message is an entry on its way to a leader.
type message struct {
	to        consensus.ID
	floor     uint64
	sequences []uint64
}

// wiretap stands for both the local log and the network.
type wiretap struct {
	consensus.Transport
	t       *testing.T
	handler consensus.Handler
	entries chan message
	// leader, if not nil, answers inquiries.
	leader        atomic.Pointer[group]
	applyProgress atomic.Uint64
	// behind is how long it takes to catch up.
	behind atomic.Int64
	// busy makes the local log refuse.
	busy atomic.Bool
}

func (w *wiretap) Call(ctx context.Context, _ consensus.ID, request []byte) ([]byte, error) {
	if leader := w.leader.Load(); leader != nil {
		return leader.answer(ctx, self, request)
	}
	return nil, consensus.ErrUnreachable
}

func (w *wiretap) Serve(h consensus.Handler) func() { w.handler = h; return func() {} }

func (w *wiretap) Propose(entry []byte) error {
	if w.busy.Load() {
		return consensus.ErrBusy
	}
	w.Send(self, entry)
	return nil
}

func (w *wiretap) Send(to consensus.ID, entry []byte) bool {
	proposals, err := command.Unpack(entry)
	if err != nil {
		w.t.Error(err)
	}
	s := message{to: to, floor: proposals[0].Floor}
	for _, e := range proposals[0].Envelopes {
		s.sequences = append(s.sequences, e.Sequence)
	}
	if leader := w.leader.Load(); leader != nil && to != self {
		leader.take(self, entry)
	}
	w.entries <- s
	return true
}

func (w *wiretap) expect(want ...message) {
	w.t.Helper()
	synctest.Wait()
	var got []message
	for len(w.entries) > 0 {
		got = append(got, <-w.entries)
	}
	same := func(a, b message) bool {
		return a.to == b.to && a.floor == b.floor && slices.Equal(a.sequences, b.sequences)
	}
	if !slices.EqualFunc(got, want, same) {
		w.t.Fatalf("sent %v, want %v", got, want)
	}
}

func start(t *testing.T) (*Proposer, *Leadership, *wiretap) {
	w := &wiretap{t: t, entries: make(chan message, 100)}
	leadership := new(Leadership)
	p := New(Config{
		Self: self, Boot: 1, Leadership: leadership, Transport: w, Inquire: inquireAfter, ApplyProgress: w.applyProgress.Load, Timeout: timeout, OnGivenUp: func() {},
		ClusterVersion: func() version.Version { return version.MustParse("3.4") },
		CatchUp:        func(ctx context.Context) error { return wake.Sleep(ctx, time.Duration(w.behind.Load())) },
	})
	go p.Run(t.Context(), w)
	return p, leadership, w
}

func put(ctx context.Context, p *Proposer) <-chan error { return propose(ctx, p, putOfSize(0)) }

func putOfSize(size int) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Put{Put: &pb.PutRequest{Key: []byte("k"), Value: make([]byte, size)}}}
}

func propose(ctx context.Context, p *Proposer, c *recordpb.Command) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := p.Propose(ctx, c)
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestCommandsFollowTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w := start(t)
		first, second := put(t.Context(), p), put(t.Context(), p)
		w.expect()

		leadership.OnLeader(2, 1)
		w.expect(message{2, 1, []uint64{1, 2}})

		w.handler.Message(2, nil)
		time.Sleep(retryPause)
		w.expect(message{2, 1, []uint64{1, 2}})

		p.Resolve([]command.Outcome{{Sequence: 1}})
		leadership.OnLeader(self, 2)
		w.expect(message{self, 2, []uint64{2}})

		time.Sleep(2 * inquireAfter)
		w.expect()

		p.Resolve([]command.Outcome{{Sequence: 2, Err: rpctypes.ErrGRPCNoSpace}, {Sequence: 2}})
		if a, b := <-first, <-second; a != nil || !errors.Is(b, rpctypes.ErrGRPCNoSpace) {
			t.Fatalf("results %v and %v", a, b)
		}
	})
}

func TestAMemberThatWasAwayCatchesUpBeforeItSends(t *testing.T) {
	for away, holds := range map[time.Duration]bool{inquireAfter / 4: false, 2 * inquireAfter: true} {
		synctest.Test(t, func(t *testing.T) {
			p, leadership, w := start(t)
			w.behind.Store(int64(inquireAfter / 4))
			leadership.OnLeader(2, 1)
			time.Sleep(10 * inquireAfter)
			leadership.OnLeader(0, 2)
			time.Sleep(away)
			put(t.Context(), p)

			leadership.OnLeader(3, 2)
			if holds {
				w.expect()
				time.Sleep(inquireAfter / 4)
			}
			w.expect(message{3, 1, []uint64{1}})
		})
	}
}

func TestALaterFieldOrValueNeverReachesTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w := start(t)
		leadership.OnLeader(self, 1)
		compare := &pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte("k"), Target: 9}}}
		if err := <-propose(t.Context(), p, &recordpb.Command{Op: &recordpb.Command_Txn{Txn: compare}}); status.Code(err) != codes.InvalidArgument {
			t.Errorf("a later value: %v", err)
		}
		w.expect()

		later := putOfSize(0)
		later.GetPut().ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
		propose(t.Context(), p, later)
		p.withQueue(func(q *queue) {
			if plain, _ := command.Seal(putOfSize(0)); !slices.Equal(q.pending[1].envelope.Command, plain.Command) {
				t.Errorf("a later field was proposed: %x", q.pending[1].envelope.Command)
			}
		})
	})
}

func TestACommandThatNoPeerCouldReceiveIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w := start(t)
		leadership.OnLeader(self, 1)
		huge := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, consensus.MaxMessageSize)}
		_, err := p.Propose(t.Context(), &recordpb.Command{Op: &recordpb.Command_Put{Put: huge}})
		if !errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) {
			t.Errorf("got %v", err)
		}
		w.expect()
	})
}

func TestCommandsShareAnEntryWhileOthersAreInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w := start(t)
		leadership.OnLeader(2, 1)
		for i := range uint64(window) {
			put(t.Context(), p)
			w.expect(message{2, 1, []uint64{i + 1}})
		}
		abandoned, cancel := context.WithCancel(t.Context())
		put(t.Context(), p)
		put(abandoned, p)
		put(t.Context(), p)
		put(t.Context(), p)
		cancel()
		w.expect()

		p.Resolve([]command.Outcome{{Sequence: 1}})
		w.expect(message{2, 2, []uint64{window + 1, window + 3, window + 4}})

		// One command is too few to follow three.
		p.Resolve([]command.Outcome{{Sequence: 2}})
		put(t.Context(), p)
		w.expect()
		p.Resolve([]command.Outcome{{Sequence: window + 1}})
		w.expect(message{2, 3, []uint64{window + 5}})
	})
}

func TestACommandWithoutALeaderTimesOutAndIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w := start(t)
		if err := <-put(t.Context(), p); !errors.Is(err, rpctypes.ErrGRPCTimeout) {
			t.Fatalf("got %v", err)
		}
		put(t.Context(), p)
		leadership.OnLeader(2, 1)
		w.expect(message{2, 2, []uint64{2}})
	})
}

// scriptedLeader answers each ReadIndex with the next value that it is sent.
type scriptedLeader chan consensus.Index

func (l scriptedLeader) ReadIndex(ctx context.Context) (consensus.Index, error) {
	select {
	case index := <-l:
		return index, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func TestAReaderNeverSharesAnEarlierAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leadership, leader, applied := new(Leadership), make(scriptedLeader), make(chan consensus.Index, 9)
		leadership.OnLeader(self, 1)
		b := NewBarrier(BarrierConfig{
			Self: self, Leadership: leadership, Transport: new(wiretap), Attempt: time.Second, Timeout: timeout,
			Applied: func(_ context.Context, index consensus.Index) error { applied <- index; return nil },
		})
		go b.Run(t.Context(), leader)
		read := func() chan error {
			result := make(chan error, 1)
			go func() { result <- b.Wait(t.Context()) }()
			synctest.Wait()
			return result
		}

		early, late := read(), read()
		leader <- 10
		synctest.Wait()
		if len(early) != 1 || len(late) != 0 || <-applied != 10 {
			t.Fatalf("after one attempt %d early and %d late readers are through", len(early), len(late))
		}

		leadership.OnLeader(self, 2)
		synctest.Wait()
		leader <- 11
		if err := <-late; err != nil || <-applied != 11 {
			t.Fatalf("a reader did not ride out the election: %v", err)
		}

		if err := <-read(); !errors.Is(err, rpctypes.ErrGRPCTimeout) {
			t.Fatalf("a reader without a quorum got %v", err)
		}
	})
}
