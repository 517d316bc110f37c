package verify_test

import (
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
)

func TestTheLastCommonRevisionIsComparedAndNotTakenFromTheRecord(t *testing.T) {
	// The record is of revision 4, and the backup is of revision 3.
	restored := func(m *st.Move, old st.Backup) {
		m.Source.Restore(old, st.ClusterID)
		m.Source.Do(st.Put("a", "theirs"), st.Put("a", "theirs"))
	}
	for name, c := range map[string]struct {
		happen func(*st.Move, st.Backup)
		want   int64
	}{
		"nothing was replayed": {func(*st.Move, st.Backup) {}, 4},
		"all was replayed":     {func(m *st.Move, _ st.Backup) { m.Source.Do(st.Put("a", "5"), st.Put("a", "6"), st.Put("b", "")) }, 6},
		"a client came back":   {func(m *st.Move, _ st.Backup) { m.Source.Do(st.Put("a", "5"), st.Put("a", "theirs")) }, 5},
		"restored":             {func(m *st.Move, old st.Backup) { m.Source.Restore(old, st.ClusterID) }, 3},
		"restored and used":    {restored, 3},
		"restored and compacted": {func(m *st.Move, old st.Backup) {
			restored(m, old)
			m.Source.Do(&pb.CompactionRequest{Revision: 4})
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := st.New(t, st.Version)
				m := st.Follow(s)
				both := func(value string) { s.Do(st.Put("a", value)); m.Node.Do(st.Put("a", value)) }
				m.TakeOver(nil)
				both("2")
				both("3")
				old := s.Backup()
				both("4")
				m.Node.Do(st.Put("a", "5"), st.Put("a", "6"))
				c.happen(m, old)
				state := m.Local.State()
				state.Trailed = 4
				if got, err := verify.LastCommon(t.Context(), m.Local, state, m.Member()); got != c.want || err != nil {
					t.Fatalf("got revision %d and the error %v, want %d", got, err, c.want)
				}
			})
		})
	}
}

func TestASourceThatRefusesTheComparisonIsToBeAskedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := st.Follow(s)
		m.TakeOver(nil)
		s.EnableAuth()
		state := m.Local.State()
		if got, err := verify.LastCommon(t.Context(), m.Local, state, m.Member().Anonymous()); got != state.Trailed || err == nil {
			t.Fatalf("got revision %d and the error %v, want the record's %d and a refusal", got, err, state.Trailed)
		}
	})
}
