package backup

import (
	"bytes"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestWhatEtcdutlLeavesKeepsItsGapsAndItsDigest(t *testing.T) {
	m := statetest.Found(t, release.Stamped().Version())
	m.Apply(statetest.Put("a", "2"))
	m.Jump(100)
	var file []byte
	m.Read(func(view backend.View) { file = save(t, view) })
	file = edit(t, file, put(metaBucket, []byte(consistentIndexKey), "12345678"))
	openRestored := func(file []byte) Restored {
		r, err := OpenRestored(t.Context(), bytes.NewReader(file), int64(len(file)))
		check(t, err)
		return r
	}
	plain := openRestored(file)
	if !plain.HasGaps() || plain.Bumped {
		t.Errorf("it has gaps: %t; it is bumped: %t", plain.HasGaps(), plain.Bumped)
	}
	if openRestored(edit(t, file, put(clusterBucket, []byte("clusterVersion"), "3.7.0"))).HasGaps() {
		t.Error("the gaps count although etcd has run on the data")
	}
	for bucket, same := range map[string]bool{"members": true, roleBucket: false} {
		if other := openRestored(edit(t, file, put(bucket, []byte("name"), "value"))); (other.Digest() == plain.Digest()) != same {
			t.Errorf("after a change of %s, the digest is the same: %t", bucket, !same)
		}
	}
}
