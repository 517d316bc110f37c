package proposer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// remoteLog is the log of another member, which refuses entries while it is busy.
type remoteLog struct{ busy atomic.Bool }

func (l *remoteLog) Propose([]byte) error {
	if l.busy.Load() {
		return consensus.ErrBusy
	}
	return nil
}

// follow starts a proposer whose leader is member 2.
func follow(t *testing.T) (*Proposer, *Leadership, *wiretap, *remoteLog) {
	p, leadership, w := start(t)
	log := new(remoteLog)
	w.leader.Store(newGroup(log, leadership, new(trips), func(consensus.ID) {}))
	leadership.OnLeader(2, 1)
	return p, leadership, w, log
}

func TestOnlyWhatTheLeaderLacksIsSentAgain(t *testing.T) {
	for _, hearsOfRefusal := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			p, _, w, log := follow(t)
			put(t.Context(), p)
			log.busy.Store(true)
			put(t.Context(), p)
			w.expect(message{2, 1, []uint64{1}}, message{2, 1, []uint64{2}})

			log.busy.Store(false)
			if hearsOfRefusal {
				w.handler.Message(2, nil)
				time.Sleep(retryPause)
			} else {
				time.Sleep(2 * inquireAfter)
			}
			w.expect(message{2, 1, []uint64{2}})
			time.Sleep(timeout / 2)
			w.expect()
		})
	}
}

func TestAReceiptHoldsOnlyInItsTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w, log := follow(t)
		put(t.Context(), p)
		log.busy.Store(true)
		leadership.OnLeader(2, 3)
		w.expect(message{2, 1, []uint64{1}}, message{2, 1, []uint64{1}})
		log.busy.Store(false)
		time.Sleep(2 * inquireAfter)
		w.expect(message{2, 1, []uint64{1}})
	})
}

func TestAnEntryThatASnapshotMayHoldIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _, w, _ := follow(t)
		put(t.Context(), p)
		time.Sleep(2 * inquireAfter)
		w.expect(message{2, 1, []uint64{1}})
		p.StateReplaced()
		w.expect(message{2, 1, []uint64{1}})
	})
}

// applySlowly resolves one entry at each interval, and counts the entries.
func applySlowly(t *testing.T, p *Proposer, w *wiretap, interval time.Duration) *atomic.Int64 {
	entries := new(atomic.Int64)
	go func() {
		for tick := time.Tick(interval); ; {
			select {
			case <-tick:
			case <-t.Context().Done():
				return
			}
			if len(w.entries) > 0 {
				entries.Add(1)
				for _, sequence := range (<-w.entries).sequences {
					p.Resolve([]command.Outcome{{Sequence: command.Sequence(sequence)}})
				}
			}
		}
	}()
	return entries
}

func TestALongQueueThatMovesFailsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writers = 40
		p, _, w, _ := follow(t)
		var results []<-chan error
		for range writers {
			results = append(results, propose(t.Context(), p, putOfSize(maxEntryBytes)))
		}
		if len(w.entries) != window {
			t.Fatalf("%d entries are in flight, want %d", len(w.entries), window)
		}
		entries := applySlowly(t, p, w, timeout/4)
		for i, result := range results {
			if err := <-result; err != nil {
				t.Fatalf("write %d: %v", i, err)
			}
		}
		if entries.Load() != writers || len(w.entries) > 0 {
			t.Errorf("%d entries were applied and %d more sent, for %d writes", entries.Load(), len(w.entries), writers)
		}
	})
}

// The clients would have to wait twice their deadline for their turn.
func TestImpatientClientsStillGetTheWholeCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval, deadline, turns = 50 * time.Millisecond, 2 * time.Second, 200
		p, _, w, _ := follow(t)
		applySlowly(t, p, w, interval)
		large := putOfSize(maxEntryBytes)
		var clients sync.WaitGroup
		var succeeded atomic.Int64
		for range 2 * turns {
			clients.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				if _, err := p.Propose(ctx, large); err == nil {
					succeeded.Add(1)
				}
			})
			time.Sleep(interval / 2)
		}
		clients.Wait()
		if succeeded.Load() < turns {
			t.Errorf("%d writes succeeded in the time for %d", succeeded.Load(), turns)
		}
	})
}

func TestACommandWaitsForABusyApplyButNotForAStuckOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _, w, _ := follow(t)
		result := put(t.Context(), p)
		for range 3 * timeout / time.Second {
			w.applyProgress.Add(1)
			time.Sleep(time.Second)
		}
		if len(result) > 0 {
			t.Fatalf("behind a busy apply: %v", <-result)
		}
		time.Sleep(timeout + time.Second)
		if len(result) == 0 || !errors.Is(<-result, rpctypes.ErrGRPCTimeout) {
			t.Fatal("the command did not time out behind a stuck apply")
		}
	})
}

func TestAbandonedCommandsHoldTheWindowButAreNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w, _ := follow(t)
		abandoned, cancel := context.WithCancel(t.Context())
		for i := range uint64(window) {
			put(abandoned, p)
			w.expect(message{2, 1, []uint64{i + 1}})
		}
		cancel()
		put(t.Context(), p)
		w.expect()
		leadership.OnLeader(3, 2)
		w.expect(message{3, window + 1, []uint64{window + 1}})
	})
}

func TestAnUrgentCommandPassesAFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _, w, _ := follow(t)
		for range window + 1 {
			propose(t.Context(), p, putOfSize(maxEntryBytes))
		}
		for range window {
			<-w.entries
		}
		p.queue.room.Bytes.Force(maxPendingBytes)
		if err := <-put(t.Context(), p); !errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) {
			t.Fatalf("a put got %v", err)
		}
		propose(t.Context(), p, &recordpb.Command{Op: &recordpb.Command_Alarm{Alarm: new(pb.AlarmRequest)}})
		w.expect(message{2, 1, []uint64{window + 2}})
	})
}

// quickLeader confirms every read at index 10.
type quickLeader struct{}

func (quickLeader) ReadIndex(context.Context) (consensus.Index, error) { return 10, nil }

func TestConfirmGetsPastABusyApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = 100 * time.Millisecond
		leadership, finished := new(Leadership), make(chan struct{})
		leadership.OnLeader(self, 1)
		b := NewBarrier(BarrierConfig{
			Self: self, Leadership: leadership, Transport: new(wiretap), Attempt: time.Second, Timeout: timeout,
			Applied: func(context.Context, consensus.Index) error { <-finished; return nil },
		})
		go b.Run(t.Context(), quickLeader{})
		expect := func(wantApplied bool, wantWait time.Duration) {
			t.Helper()
			began := time.Now()
			index, applied, err := b.Confirm(t.Context(), patience)
			if index != 10 || applied != wantApplied || err != nil || time.Since(began) != wantWait {
				t.Errorf("got %d, %t, %v after %v", index, applied, err, time.Since(began))
			}
		}
		expect(false, patience)
		expect(false, 0) // Apply is now known to be busy.
		close(finished)
		synctest.Wait()
		expect(true, 0)
	})
}
