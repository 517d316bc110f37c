package verify_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func diverges(t *testing.T, err error, text string) {
	t.Helper()
	st.Fails(t, err, text)
	if _, is := errors.AsType[verify.Divergence](err); !is {
		t.Fatalf("%v is not a divergence", err)
	}
}

func TestProgressFindsASourceThatHasGoneBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.Do(st.Put("a", "1"))
		earlier := s.Backup()
		s.Do(st.Put("a", "2"))
		m, same := st.Follow(s), s.Backup()
		member := m.Member()
		progress := func() error {
			_, err := verify.Progress(t.Context(), m.Local, m.Local.State(), m.Member())
			return err
		}
		statetest.Check(t, progress())

		// Neither a source that is gone nor another cluster says anything about the history.
		s.Stop()
		_, gone := verify.Progress(t.Context(), m.Local, m.Local.State(), member)
		s.Restore(earlier, st.ClusterID+1)
		for _, err := range []error{gone, progress()} {
			if _, is := errors.AsType[verify.Divergence](err); is || err == nil {
				t.Fatalf("got %v", err)
			}
		}
		s.Restore(earlier, st.ClusterID)
		diverges(t, progress(), "from revision 3 to 2")
		s.Restore(same, st.ClusterID)
		diverges(t, progress(), "Raft index has gone back")
	})
}

func TestKeysFindsADifferenceOnAnyPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 5
		s := st.New(t, st.Version)
		for i := range keys {
			s.Do(st.Put(fmt.Sprint("k", i), strings.Repeat("v", 600<<10)))
		}
		common := s.Backup()
		s.Do(st.Put("k0", "our secret"))
		m := st.Follow(s)
		before := s.Calls("Range")
		n, err := verify.Keys(t.Context(), m.Local, m.Member(), keys+1)
		if pages := s.Calls("Range") - before; n != keys || err != nil || pages < 2 {
			t.Fatalf("compared %d keys in %d pages, with the error %v", n, pages, err)
		}

		same := st.Put("k0", "our secret")
		for want, other := range map[string]proto.Message{
			`source has key "k0"`:     st.Put("k0", "its secret"),
			`source has key "a"`:      st.Txn(same, st.Put("a", "")),
			`source has key "k2\x00"`: st.Txn(same, st.Put("k2\x00", "")),
			`source has key "z"`:      st.Txn(same, st.Put("z", "")),
			`cluster has key "k4"`:    st.Txn(same, st.Delete("k4", "")),
		} {
			s.Restore(common, st.ClusterID)
			s.Do(other)
			_, err := verify.Keys(t.Context(), m.Local, m.Member(), keys+2)
			if diverges(t, err, want); strings.Contains(err.Error(), "secret") {
				t.Fatalf("%q shows a value", err)
			}
		}
	})
}

func TestRevisionsCatchesUpBeforeItCallsARevisionForeign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := st.NewMove(s)
		both := st.Txn(st.Put("a", "1"), st.Put("b", "1"))
		s.Do(both, st.Put("a", "2"), st.Txn(st.Delete("a", ""), st.Delete("b", "")))
		m.Node.Do(both)
		// The last revision has only the first of the source's changes.
		lagging := []proto.Message{st.Put("a", "2"), st.Delete("a", "")}
		var equal []int64
		err := verify.Revisions(t.Context(), m.Local, m.Member(), 2,
			func(context.Context) error { m.Node.Do(lagging...); return nil },
			func(revision int64) error { equal = append(equal, revision); return nil })
		if diverges(t, err, `revision 4 of the source changed key "a"`); !slices.Equal(equal, []int64{2, 3}) {
			t.Fatalf("the revisions %v were found equal", equal)
		}
	})
}
