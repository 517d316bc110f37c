package concurrency

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

var errWaiting = errors.New("still waiting")

// begin starts a call, and returns a check of where it has got to once all is quiet.
func begin(t *testing.T, call func() error) func(want error) {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return func(want error) {
		t.Helper()
		synctest.Wait()
		got := errWaiting
		select {
		case got = <-result:
		default:
		}
		if !errors.Is(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestLockGoesToOneClientAtATimeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, kv := newService(t)
		lock := func(ctx context.Context, name string, lease int64) func(error) {
			return begin(t, func() error {
				_, err := s.Lock(ctx, &concurrencypb.LockRequest{Name: []byte(name), Lease: lease})
				return err
			})
		}
		unlock := func(key string) {
			_, err := s.Unlock(t.Context(), &concurrencypb.UnlockRequest{Key: []byte(key)})
			must(t, err)
		}
		impatient, giveUp := context.WithCancel(t.Context())

		lock(t.Context(), "l", 9)(nil)
		lock(t.Context(), "l", 9)(nil)
		lock(t.Context(), "l0", 1)(nil)
		lock(t.Context(), "l", -1)(rpctypes.ErrGRPCLeaseNotFound)
		quitter, second, expired, last := lock(impatient, "l", 8), lock(t.Context(), "l", 7), lock(t.Context(), "l", 6), lock(t.Context(), "l", 0)

		giveUp()
		quitter(context.Canceled)
		unlock("l/6")
		second(errWaiting)
		last(errWaiting)

		unlock("l/9")
		second(nil)
		last(errWaiting)

		unlock("l/7")
		expired(errSessionExpired)
		last(nil)
		unlock("l/abc")
		if keys := kv.KeyCount(); keys != 1 {
			t.Errorf("%d keys are left, want only the other lock's", keys)
		}
	})
}

func TestElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, kv := newService(t)
		ctx, name := t.Context(), []byte("e")
		leaders := map[int64]*concurrencypb.LeaderKey{}
		campaign := func(lease int64, value string) func(error) {
			return begin(t, func() error {
				resp, err := s.Campaign(ctx, &concurrencypb.CampaignRequest{Name: name, Lease: lease, Value: []byte(value)})
				leaders[lease] = resp.GetLeader()
				return err
			})
		}
		proclaim := func(lease int64, value string) error {
			_, err := s.Proclaim(ctx, &concurrencypb.ProclaimRequest{Leader: leaders[lease], Value: []byte(value)})
			return err
		}
		if _, err := s.Leader(ctx, &concurrencypb.LeaderRequest{Name: name}); !errors.Is(err, errNoLeader) {
			t.Errorf("before any campaign: %v", err)
		}

		var seen []string
		observing, stop := context.WithCancelCause(ctx)
		reading := make(chan struct{}, 4)
		observer := begin(t, func() error {
			return s.Observe(observing, &concurrencypb.LeaderRequest{Name: name}, func(resp *concurrencypb.LeaderResponse) error {
				seen = append(seen, string(resp.Kv.Value))
				<-reading
				return nil
			})
		})

		// The observer is stuck on the first value while the history is compacted.
		campaign(2, "a")(nil)
		rival := campaign(1, "rival")
		_, err := s.Lock(ctx, &concurrencypb.LockRequest{Name: []byte("other")})
		must(t, err)
		_, err = write(ctx, kv, func(w *mvcc.Writer) (*pb.CompactionResponse, error) {
			return w.Compact(&pb.CompactionRequest{Revision: w.Revision()})
		})
		must(t, err)
		close(reading)
		synctest.Wait()

		must(t, proclaim(2, "b"))
		campaign(2, "c")(nil)
		rival(errWaiting)
		_, err = s.Resign(ctx, &concurrencypb.ResignRequest{Leader: leaders[2]})
		must(t, err)
		rival(nil)
		if err := proclaim(2, "late"); !errors.Is(err, errNotLeader) {
			t.Errorf("after resigning: %v", err)
		}
		if err := proclaim(3, "keyless"); !errors.Is(err, errNoLeaderKey) {
			t.Errorf("without a key: %v", err)
		}

		stop(rpctypes.ErrGRPCStopped)
		observer(rpctypes.ErrGRPCStopped)
		if want := []string{"a", "b", "c", "rival"}; !slices.Equal(seen, want) {
			t.Errorf("observed %q, want %q", seen, want)
		}
	})
}
