package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var check = statetest.Check

// fromEtcd is what `etcdctl snapshot save` wrote for etcd 3.7.4, after a few
// puts, a deletion, a lease, a compaction at revision 4 and enabling auth.
func fromEtcd(t testing.TB) []byte {
	file, err := os.ReadFile("testdata/etcd-3.7.4.db")
	check(t, err)
	return file
}

func save(t testing.TB, view backend.Reader) (file []byte) {
	b, err := Measure(t.Context(), view)
	check(t, err)
	size := b.shape.size()
	check(t, b.Send(t.Context(), func(r *etcdserverpb.SnapshotResponse) error {
		if file = append(file, r.Blob...); int64(r.RemainingBytes) != max(size-int64(len(file)), 0) {
			t.Errorf("%d bytes remain after %d of %d", r.RemainingBytes, len(file), size)
		}
		return nil
	}))
	return file
}

func checkPages(t *testing.T, file []byte) {
	edit(t, file, func(tx *bbolt.Tx) error {
		for err := range tx.Check() {
			t.Error(err)
		}
		return nil
	})
}

func open(file []byte, skipHash bool) (*Reader, error) {
	return Open(context.Background(), bytes.NewReader(file), int64(len(file)), Options{SkipHashCheck: skipHash})
}

func status(file []byte, skipHash bool) (Status, error) {
	r, err := open(file, skipHash)
	if err != nil {
		return Status{}, err
	}
	return r.Status(context.Background())
}

func restore(file []byte, skipHash bool, bump uint64) (backend.View, error) {
	r, err := open(file, skipHash)
	if err != nil {
		return nil, err
	}
	be := backendtest.New()
	if _, err := r.Restore(context.Background(), be, Revisions{Bump: func(int64) uint64 { return bump }}, nil); err != nil {
		return nil, err
	}
	return be.View()
}

func content(t *testing.T, file []byte, bump uint64) []string {
	t.Helper()
	view, err := restore(file, false, bump)
	check(t, err)
	return statetest.Content(t, view)
}

// edit changes a backup through the bbolt library, and gives it a valid hash.
func edit(t *testing.T, file []byte, change func(*bbolt.Tx) error) []byte {
	path := filepath.Join(t.TempDir(), "db")
	check(t, os.WriteFile(path, file[:len(file)-sha256.Size], 0o600))
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	check(t, err)
	check(t, errors.Join(db.Update(change), db.Close()))
	file, err = os.ReadFile(path)
	check(t, err)
	sum := sha256.Sum256(file)
	return append(file, sum[:]...)
}

func put(name string, key []byte, value string) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error { return tx.Bucket([]byte(name)).Put(key, []byte(value)) }
}

func TestRoundTrip(t *testing.T) {
	m := statetest.Found(t, release.Stamped().Version())
	m.Populate()
	for i := range 300 {
		m.Apply(statetest.Put(fmt.Sprint(i), statetest.Compressible))
	}
	m.Apply(statetest.Put(strings.Repeat("k", 40_000), strings.Repeat("v", batchBytes)), statetest.Put("last", ""))
	var file []byte
	m.Read(func(view backend.View) { file = save(t, view) })
	statetest.Equal(t, content(t, file, 0), m.Content())

	checkPages(t, file)
	if s, err := status(file, false); err != nil || int64(s.Keys) != m.Keys.KeyCount() || s.Revision != m.Keys.Revision() || s.Version != writtenLayout {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestEmptyStore(t *testing.T) {
	view, err := backendtest.New().View()
	check(t, err)
	statetest.Equal(t, content(t, save(t, view), 0), statetest.Content(t, view))
}

func TestEtcdsBackup(t *testing.T) {
	// The first five values are those that etcdutl prints.
	want := Status{
		Hash: 0x879c5de7, Revision: 8, Keys: 3, Size: 49152, Version: newestLayout,
		CompactRevision: 4, Leases: 1, Users: 3, Roles: 1, AuthEnabled: true,
	}
	if got, err := status(fromEtcd(t), false); err != nil || got != want {
		t.Fatalf("%+v, %v", got, err)
	}
	view, err := restore(fromEtcd(t), false, 0)
	check(t, err)
	restored := statetest.Content(t, view)
	for _, line := range []string{
		"revision 8, compacted 4, 3 keys", `3.0 deleted=false "a"="2" created 2, version 2, lease 0`,
		`8.0 deleted=true "gone"="" created 0, version 0, lease 0`, `  READ "a" to "b"`,
	} {
		if !slices.Contains(restored, line) {
			t.Errorf("%q is missing from %.100q", line, restored)
		}
	}
	statetest.Equal(t, content(t, save(t, view), 0), restored)
}

func TestRevisionBump(t *testing.T) {
	const want = "revision 1008, compacted 1008, 3 keys"
	bumped := revision{main: 1008}.encode()
	byEtcdutl := edit(t, fromEtcd(t), func(tx *bbolt.Tx) error {
		return errors.Join(put(keyBucket, bumped, "")(tx), put(metaBucket, []byte(scheduledCompactionKey), string(bumped))(tx))
	})
	got := content(t, fromEtcd(t), 1000)
	if statetest.Equal(t, got, content(t, byEtcdutl, 0)); got[0] != want {
		t.Errorf("got %q, want %q", got[0], want)
	}
	if _, err := restore(fromEtcd(t), false, 1<<63); err == nil {
		t.Error("a bump overflowed the revision")
	}
}

func TestStatusAndRestoreRefuseAlike(t *testing.T) {
	good := fromEtcd(t)
	flipped := bytes.Clone(good)
	flipped[len(good)/2] ^= 1
	next := revision{main: 9}.encode()
	for name, tc := range map[string]struct {
		file     []byte
		skipHash bool
		want     error
	}{
		"empty":              {nil, true, ErrDamaged},
		"flipped":            {flipped, false, ErrDamaged},
		"no hash":            {good[:len(good)-sha256.Size], false, ErrDamaged},
		"no hash, unchecked": {good[:len(good)-sha256.Size], true, nil},
		"cut":                {good[:len(good)/2+sha256.Size], false, ErrDamaged},
		"cut, unchecked":     {good[:len(good)/2], true, ErrDamaged},
		"later layout":       {edit(t, good, put(metaBucket, []byte(storageVersionKey), "3.8.0")), false, ErrTooNew},
		"no meta":            {edit(t, good, func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte(metaBucket)) }), false, ErrDamaged},
		"no leases":          {edit(t, good, func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte(leaseBucket)) }), false, nil},
		"bad revision":       {edit(t, good, put(keyBucket, []byte("short"), "")), false, ErrDamaged},
		"bad key row":        {edit(t, good, put(keyBucket, next, "\x0a\x01k")), false, ErrDamaged},
		"bad lease":          {edit(t, good, put(leaseBucket, []byte("12345678"), "\x08")), false, ErrDamaged},
		"bad user":           {edit(t, good, put(userBucket, []byte("eve"), "\xff")), false, ErrDamaged},
		"bad auth switch":    {edit(t, good, put(authBucket, []byte(authEnabledKey), "yes")), false, ErrDamaged},
	} {
		_, errStatus := status(tc.file, tc.skipHash)
		_, errRestore := restore(tc.file, tc.skipHash, 0)
		if !errors.Is(errStatus, tc.want) || !errors.Is(errRestore, tc.want) {
			t.Errorf("%s: status gave %v and restore %v, want %v", name, errStatus, errRestore, tc.want)
		}
	}
}

func TestAPageThatPointsAtItself(t *testing.T) {
	file := fromEtcd(t)
	var id uint64
	pageSize := uint64(native.Uint32(file[boltfile.PageHeaderSize+8:]))
	edit(t, file, func(tx *bbolt.Tx) error {
		id = uint64(tx.Cursor().Bucket().Root())
		return nil
	})
	root := file[id*pageSize:]
	native.PutUint16(root[8:], boltfile.BranchPage)
	native.PutUint64(root[boltfile.PageHeaderSize+8:], id)
	if _, err := status(file, true); !errors.Is(err, ErrDamaged) {
		t.Fatal(err)
	}
}

func TestCancelledSaveLeavesNothing(t *testing.T) {
	m, dir := statetest.Found(t, release.Stamped().Version()), t.TempDir()
	m.Populate()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	m.Read(func(view backend.View) {
		err := WriteFile(ctx, nil, view, filepath.Join(dir, "backup"))
		if left, _ := os.ReadDir(dir); !errors.Is(err, context.Canceled) || len(left) > 0 {
			t.Fatalf("got %v, and left %v", err, left)
		}
	})
}

// FuzzReader overwrites a part of a real backup, since random bytes would not
// get past the meta page.
func FuzzReader(f *testing.F) {
	good := fromEtcd(f)
	for at := 0; at < len(good); at += 4096 {
		for _, within := range []int{8, 10, 12, 20, 24, 28, 200} {
			f.Add(uint16(at+within), []byte{0xff, 0x7f})
		}
	}
	f.Fuzz(func(t *testing.T, at uint16, damage []byte) {
		file := bytes.Clone(good)
		copy(file[int(at)%len(file):], damage)
		_, errStatus := status(file, true)
		_, errRestore := restore(file, true, 0)
		if errStatus == nil && errRestore != nil {
			t.Fatalf("status passed a file that restore refuses: %v", errRestore)
		}
		if errStatus != nil && !errors.Is(errStatus, ErrDamaged) && !errors.Is(errStatus, ErrTooNew) {
			t.Fatal(errStatus)
		}
	})
}
