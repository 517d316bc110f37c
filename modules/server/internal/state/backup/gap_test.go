package backup

import (
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestTheLastRowIsAtTheRevision(t *testing.T) {
	view, err := restore(fromEtcd(t), false, 1000)
	check(t, err)
	edit(t, save(t, view), func(tx *bbolt.Tx) error {
		key, _ := tx.Bucket([]byte(keyBucket)).Cursor().Last()
		if last, err := decodeRevision(key); err != nil || last.main != 1008 {
			t.Errorf("etcdutl would bump from %+v (%v)", last, err)
		}
		return nil
	})
}

func TestGapsAreKeptOrCompacted(t *testing.T) {
	m := statetest.Found(t, release.Stamped().Version())
	m.Apply(statetest.Put("a", "2"), statetest.Put("a", "3"))
	m.Compact(2)
	m.Jump(100)
	m.Apply(statetest.Put("a", "101"))
	m.Jump(200)
	var file []byte
	m.Read(func(view backend.View) { file = save(t, view) })
	checkPages(t, file)

	for name, tc := range map[string]struct {
		file      []byte
		how       Revisions
		compacted int64
		gaps      []mvcc.Gap
	}{
		"kept":               {file, Revisions{KeepGaps: true}, 2, []mvcc.Gap{{After: 3, End: 100}, {After: 101, End: 200}}},
		"an earlier release": {file, Revisions{}, 200, nil},
		"through etcd":       {edit(t, file, put(metaBucket, []byte(consistentIndexKey), "12345678")), Revisions{KeepGaps: true}, 200, nil},
	} {
		r, err := open(tc.file, false)
		check(t, err)
		be := backendtest.New()
		store, err := r.Restore(t.Context(), be, tc.how, nil)
		check(t, err)
		view, err := be.View()
		check(t, err)
		gaps, err := mvcc.ReadGaps(view)
		if err != nil || store.Revision != 200 || store.CompactRevision != tc.compacted || !slices.Equal(gaps, tc.gaps) {
			t.Errorf("%s: restored %+v with the gaps %v (%v)", name, store, gaps, err)
		}
	}
}

func FuzzGaps(f *testing.F) {
	f.Add(encodeGaps([]mvcc.Gap{{After: 3, End: 100}, {After: 100, End: 200}}))
	f.Fuzz(func(t *testing.T, value []byte) {
		gaps, err := decodeGaps(value)
		if err == nil && (!slices.Equal(encodeGaps(gaps), value) || slices.ContainsFunc(gaps, func(g mvcc.Gap) bool { return g.End <= g.After })) {
			t.Fatalf("%x gives %v", value, gaps)
		}
	})
}
