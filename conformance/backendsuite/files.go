package backendsuite

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

var fileSpecs = []spec{
	{"keeps unsynced batches through Close and a rename", func(t *fixture) {
		parent := t.dir
		t.dir = filepath.Join(parent, "before")
		t.must(os.Mkdir(t.dir, 0o700))
		t.open()
		m := model{}
		t.commit(m, randomChanges(t.random, 200)...)
		t.must(t.close())
		t.must(os.Rename(t.dir, filepath.Join(parent, "after")))
		t.dir = filepath.Join(parent, "after")
		t.open()
		t.holds(m)
	}},

	{"changes no byte when opened read-only", func(t *fixture) {
		m := model{}
		t.inspect(func() { t.holds(m) })
		t.open()
		t.commit(m, randomChanges(t.random, 200)...)
		t.must(t.close())
		t.inspect(func() {
			t.holds(m)
			t.Expect(t.db.Size().Allocated).To(BeNumerically(">", 0))
		})
	}},

	{"returns the space of deleted rows, with a recent view open", func(t *fixture) {
		const rows, size = 2000, 4000
		t.open()
		m := model{}
		changes := bulk(t.random, 1, rows, size)
		t.commit(m, changes...)
		t.must(t.db.Sync())
		full := t.db.Size()
		t.Expect(full.InUse).To(BeNumerically(">=", rows*size))
		t.Expect(full.Allocated).To(BeNumerically(">=", full.InUse))

		for i := range changes {
			changes[i].deleted = i%100 != 0
		}
		t.commit(m, changes...)
		recent, _ := t.view()
		t.must(t.db.Defragment(t.ctx))
		t.must(m.compare(recent))
		t.holds(m)
		t.Eventually(func(g Gomega) {
			g.Expect(t.db.Size().Allocated).To(BeNumerically("<", full.Allocated/3))
			g.Expect(diskUse(t.dir)).To(BeNumerically("<", full.Allocated/3))
		}).WithTimeout(20 * time.Second).Should(Succeed())
	}},

	{"defragments beside commits, syncs, old views and open cursors", func(t *fixture) {
		t.open()
		m := model{}
		rows := append(bulk(t.random, 1, 1500, 4000), bulk(t.random, 254, 1500, 4000)...)
		for part := range slices.Chunk(rows, 500) {
			t.commit(m, part...)
		}
		then := maps.Clone(m)
		old, closeOld := t.view()
		w := walk{model: then, table: 1, keys: then.keys(1, nil, nil), cursor: old.Cursor(1, nil, nil), at: -1}
		closeCursor := t.closeOnce(w.cursor.Close)
		t.must(w.next())

		stopSyncing := t.repeat(t.db.Sync)
		stopDefragmenting := t.repeat(func() error { return t.db.Defragment(t.ctx) })
		// The load is finite, since an engine may put writes first.
		for n := range 200 {
			// Each batch is the last to write most of its rows, so a lost one shows.
			row := rows[t.random.IntN(len(rows))]
			t.commit(m, remove(row.table, row.key), put(tables[n%len(tables)], fmt.Sprintf("%s/%d", row.key, n), "new"))
			t.must(w.seek(row.key))
			if n%10 == 0 {
				t.must(t.db.Sync())
			}
		}
		t.must(errors.Join(stopSyncing(), stopDefragmenting()))
		t.must(then.compare(old))
		t.must(errors.Join(closeCursor(), closeOld()))
		t.holds(m)
		t.reopen()
		t.holds(m)
	}},

	{"defragments a store that was just opened, or just emptied", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, randomChanges(t.random, 200)...)
		t.reopen()
		for range 2 {
			t.must(t.db.Defragment(t.ctx))
			t.holds(m)
			t.inspectAndReopen(m)
			t.must(t.db.Defragment(t.ctx))
			var all []change
			for p := range m {
				all = append(all, remove(p.table, p.key))
			}
			t.commit(m, all...)
		}
	}},

	{"does not bring back rows that were deleted under a view", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, bulk(t.random, 1, 10, 10)...)
		_, closeOld := t.view()
		t.commit(m, remove(1, "bulk/000003"))
		t.must(t.db.Defragment(t.ctx))
		t.must(closeOld())
		t.inspectAndReopen(m)
	}},

	// Engines often keep large values apart, and collect them by other rules.
	{"does not bring back large values that are deleted beside a defragmentation", func(t *fixture) {
		t.open()
		m, large := model{}, randomValue(t.random, 2<<20)
		for n := range 30 {
			t.commit(m, put(1, "large", large))
			t.must(t.db.Sync())
			var defragmented func() error
			t.write(func(b backend.Batch) {
				t.must(b.Delete(1, []byte("large")))
				defragmented = t.repeat(func() error { return t.db.Defragment(t.ctx) })
				time.Sleep(time.Duration(n*n) * 5 * time.Microsecond) // so the commit meets each stage
			})
			delete(m, place{1, "large"})
			t.must(defragmented())
			t.holds(m)
		}
		t.inspectAndReopen(m)
	}},

	{"carries on after a cancelled defragmentation", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, randomChanges(t.random, 200)...)
		ctx, cancel := context.WithCancel(t.ctx)
		cancel()
		t.Expect(t.db.Defragment(ctx)).To(Or(Succeed(), MatchError(context.Canceled)))
		t.commit(m, randomChanges(t.random, 200)...)
		t.reopen()
		t.holds(m)
	}},
}

// inspectAndReopen checks that the files hold m.
func (t *fixture) inspectAndReopen(m model) {
	t.must(t.close())
	t.inspect(func() { t.holds(m) })
	t.open()
}

// inspect runs f with the backend open read-only, and checks that no file changes.
func (t *fixture) inspect(f func()) {
	before := t.fingerprint()
	t.openWith(backend.Options{ReadOnly: true})
	f()
	t.must(t.close())
	t.Expect(t.fingerprint()).To(Equal(before), "a read-only backend changed its directory")
}

// fingerprint maps each path in the directory to a hash of its content.
func (t *fixture) fingerprint() map[string]string {
	hashes := map[string]string{}
	t.must(filepath.WalkDir(t.dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		hashes[path] = fmt.Sprintf("%x", sha256.Sum256(data))
		return err
	}))
	return hashes
}

func diskUse(dir string) (size int64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}
