package backendsuite

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

var fileSpecs = []spec{
	{"returns the space of deleted rows, with a recent view open", func(t *fixture) {
		const rows, size = 2000, 4000
		t.Expect(t.driver.Name()).NotTo(BeEmpty())
		t.open()
		var m model
		changes := bulk(t.random, 1, rows, size)
		t.commit(&m, changes...)
		t.must(t.db.Sync())
		full := t.db.Size()
		t.Expect(full.InUse).To(BeNumerically(">=", rows*size))
		t.Expect(full.Allocated).To(BeNumerically(">=", full.InUse))

		for i := range changes {
			changes[i].deleted = i%100 != 0
		}
		t.commit(&m, changes...)
		recent, _ := t.view()
		t.must(t.db.Defragment(t.ctx))
		t.must(isolation.blame(m.compare(recent)))
		t.holds(rewriteKeeps, m)
		t.Eventually(func(g Gomega) {
			g.Expect(t.db.Size().Allocated).To(BeNumerically("<", full.Allocated/3))
			g.Expect(diskUse(t.dir)).To(BeNumerically("<", full.Allocated/3))
		}).WithTimeout(20 * time.Second).Should(Succeed())
	}},
}

// inspect runs f with the backend open read-only, and checks that no file changes.
func (t *fixture) inspect(f func()) {
	before := t.fingerprint()
	t.openWith(readOnly, backend.Options{ReadOnly: true})
	f()
	t.read(func(r backend.Reader) {
		if n, _ := stampOf(r); n > 0 && t.db.Size().Allocated <= 0 {
			t.must(fmt.Errorf("a read-only backend with rows gave its size as %+v", t.db.Size()))
		}
	})
	t.must(t.close())
	if changes := t.changesSince(before); changes != "" {
		t.must(readOnly.blame(errors.New("the files that changed:\n  " + changes)))
	}
}

// changesSince has a line for each file that differs from a fingerprint, which it uses up.
func (t *fixture) changesSince(before map[string]content) string {
	var changes []string
	for path, is := range t.fingerprint() {
		if was, existed := before[path]; !existed {
			changes = append(changes, path+" was created")
		} else if was != is {
			changes = append(changes, fmt.Sprintf("%s was rewritten, from %d bytes to %d", path, was.size, is.size))
		}
		delete(before, path)
	}
	for path := range before {
		changes = append(changes, path+" was removed")
	}
	slices.Sort(changes)
	return strings.Join(changes, "\n  ")
}

type content struct {
	size int
	hash uint64
}

var contentSeed = maphash.MakeSeed()

// fingerprint gives the content of each path within the directory.
func (t *fixture) fingerprint() map[string]content {
	contents, dir := map[string]content{}, os.DirFS(t.dir)
	t.must(fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = fs.ReadFile(dir, path)
		}
		contents[path] = content{len(data), maphash.Bytes(contentSeed, data)}
		return err
	}))
	return contents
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
