package follow_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func mirror(t *testing.T, m *st.Move) (wait func() error) {
	member := m.Member()
	return st.Run(t, func(ctx context.Context) error {
		return follow.Mirror(ctx, m.Local, m.Local.State(), member, func() {}, func(context.Context, int64) error { return nil })
	})
}

// largeRevision takes several commands.
func largeRevision() *pb.TxnRequest {
	var puts []proto.Message
	for i := range 4 {
		puts = append(puts, st.Put(fmt.Sprint("large", i), strings.Repeat("v", 600<<10)))
	}
	return st.Txn(puts...)
}

func TestSeedCopiesHistoryLeasesAndUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.Do(&pb.LeaseGrantRequest{ID: 7, TTL: 30}, st.Put("a", "1"), st.Put("a", "2"), st.Leased("b", 7), largeRevision(), st.Delete("a", ""))
		s.Node().Compact(3)
		s.EnableAuth()
		m := st.Follow(s)
		if m.Equal(); m.Local.State().Phase != move.Following {
			t.Fatalf("the phase is %s", m.Local.State().Phase)
		}
	})
}

func TestSeedKeepsUpWithASourceThatCompactsMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := st.NewMove(s)
		s.OnNext("Snapshot", func(serve func() error) error {
			s.Do(st.Put("a", "in the snapshot and the watch"))
			err := serve()
			s.Do(st.Put("a", "only in the watch"), st.Put("b", ""), st.Put("c", ""))
			synctest.Wait()
			s.Do(&pb.CompactionRequest{Revision: 5})
			return err
		})
		if statetest.Check(t, m.Seed()); m.Local.Revision() != 5 {
			t.Fatalf("the copy is at revision %d", m.Local.Revision())
		}
		statetest.Check(t, follow.PollCompaction(t.Context(), m.Local, m.Local.State(), m.Member()))
		if got := m.Node.Keys.CompactRevision(); got != 5 {
			t.Fatalf("the copy is compacted at revision %d", got)
		}
	})
}

func TestReseedingKeepsTheCopyUntilTheSnapshotIsWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		empty := s.Backup()
		s.Do(st.Put("a", "1"), st.Put("b", "1"))
		m := st.Follow(s)
		former := m.Node.Content()
		s.Restore(empty, st.ClusterID)
		s.Do(st.Put("c", "1"), st.Put("c", "2"), st.Put("c", "3"))
		m.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Diverge{Diverge: "restored"}})
		statetest.Check(t, follow.Begin(t.Context(), m.Local, m.Local.State().Stamp, true))

		s.LoseAnswer("Snapshot")
		st.Fails(t, m.Seed(), "download a snapshot")
		s.OnNext("Snapshot", func(func() error) error { return nil })
		st.Fails(t, m.Seed(), "the source's snapshot")
		statetest.Equal(t, m.Node.Content(), former)

		// A watcher of the former copy must find its revision compacted.
		statetest.Check(t, m.Seed())
		if got := m.Node.Keys.Summary(); got.Revision != 4 || got.CompactRevision != 4 || got.Keys != 1 {
			t.Fatalf("the new copy is %+v", got)
		}
	})
}

func TestMirrorGoesOnWhereItWasCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := st.Follow(s)
		wait := mirror(t, m)
		// Nothing polls the leases, so the mirror has to fetch this one's time.
		s.Do(&pb.LeaseGrantRequest{ID: 7, TTL: 30}, st.Leased("a", 7), st.Put("b", ""), largeRevision(), st.Put("c", ""))
		m.Equal()
		s.Stop()
		st.Fails(t, wait(), "Unavailable")
		s.Do(st.Delete("b", "z"), st.Put("d", ""))
		s.Start()
		mirror(t, m)
		m.Equal()
	})
}

func TestMirrorEndsAtACompactionPastTheCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := st.Follow(s)
		s.Do(st.Put("a", "1"), st.Put("a", "2"), &pb.CompactionRequest{Revision: 3})
		if err := mirror(t, m)(); !errors.Is(err, source.Compacted(3)) || m.Local.Revision() != 1 {
			t.Fatalf("got %v at revision %d", err, m.Local.Revision())
		}
	})
}

func TestPollMakesTheLeasesThoseOfTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.Do(&pb.LeaseGrantRequest{ID: 1, TTL: 10})
		earlier := s.Backup()
		s.Do(st.Put("a", ""))
		m := st.Follow(s)
		var leases follow.Leases
		poll := func(failure string, want source.TTLs) {
			t.Helper()
			st.Fails(t, leases.Poll(t.Context(), m.Local, m.Local.State(), m.Member()), failure)
			if got := m.Node.Leases.TTLs(); !maps.Equal(got, want) {
				t.Fatalf("the copy has the leases %v, want %v", got, want)
			}
		}
		s.Do(&pb.LeaseRevokeRequest{ID: 1}, &pb.LeaseGrantRequest{ID: 2, TTL: 20}, &pb.LeaseGrantRequest{ID: closing.MarkID, TTL: 99})
		statetest.Check(t, follow.StoreLeases(t.Context(), m.Local, m.Local.State(), source.TTLs{2: move.AssumedTTL}))
		if poll("", source.TTLs{2: 20}); s.Node().Leases.Exists(closing.MarkID) {
			t.Fatal("the source keeps the mark of an earlier move")
		}

		// A listing that is late lacks a lease that was granted through this cluster.
		s.OnNext("LeaseLeases", func(serve func() error) error {
			err := serve()
			s.Do(&pb.LeaseGrantRequest{ID: 3, TTL: 30})
			return errors.Join(err, follow.StoreLeases(t.Context(), m.Local, m.Local.State(), source.TTLs{3: 30}))
		})
		poll("", source.TTLs{2: 20, 3: 30})

		s.Restore(earlier, st.ClusterID)
		poll("gone back", source.TTLs{2: 20, 3: 30})
	})
}
