package backendsuite

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

// leakTimeout is how long an engine's own background work may take to end.
const leakTimeout = 10 * time.Second

var leakSpecs = []spec{
	{"leaves no goroutine and no open file after Close", func(t *fixture) {
		var m model
		life := func() {
			t.open()
			t.useEverything(&m)
			t.must(t.close())
			t.inspect(func() { t.holds(closeKeeps, m) })
		}
		life() // a library may start a goroutine once, for good
		goroutines := runtime.NumGoroutine()
		// The collector would close a forgotten file.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		const lives = 4
		for range lives {
			life()
		}
		t.Eventually(t.openFiles, leakTimeout).Should(BeEmpty(), "the files that are still open or mapped")
		t.Eventually(runtime.NumGoroutine, leakTimeout).Should(BeNumerically("<", goroutines+lives), "the number of goroutines")
	}},

	{"holds nothing for a view, cursor or batch that has ended", func(t *fixture) {
		t.open()
		var m model
		t.useEverything(&m)
		goroutines, open, stored := runtime.NumGoroutine(), len(t.openFiles()), t.storedFiles()
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		const rounds = 20
		for range rounds {
			t.useEverything(&m)
		}
		t.Eventually(func(g Gomega) {
			g.Expect(runtime.NumGoroutine()).To(BeNumerically("<", goroutines+rounds/2), "the number of goroutines")
			g.Expect(len(t.openFiles())).To(BeNumerically("<", open+rounds/2), "the number of open or mapped files")
			g.Expect(t.storedFiles()).To(BeNumerically("<", stored+rounds/2), "the number of files in the directory")
		}, leakTimeout).Should(Succeed())
	}},
}

// useEverything calls each method of the backend, and ends what it begins.
func (t *fixture) useEverything(m *model) {
	t.commit(m, t.someChanges(10)...)
	t.attempt(func(b backend.Batch) bool {
		t.must(m.probe(b, t.random, t.series.rows))
		t.must(apply(b, t.someChanges(10)))
		return false
	})
	t.must(t.db.Sync())
	t.read(func(r backend.Reader) {
		t.must(t.db.Defragment(t.ctx))
		t.must(m.compare(r))
		t.must(r.Cursor(1, nil, nil).Close())
	})
	t.db.Size()
}

// openFiles lists this process's descriptors and mappings in the directory. It finds
// none but on Linux.
func (t *fixture) openFiles() (paths []string) {
	dir, err := filepath.EvalSymlinks(t.dir)
	t.must(err)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir) {
			paths = append(paths, target)
		}
	}
	mappings, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(mappings)) {
		if _, name, found := strings.Cut(line, dir); found {
			paths = append(paths, dir+strings.TrimSpace(name))
		}
	}
	return paths
}

// storedFiles counts the entries of a directory that is in use.
func (t *fixture) storedFiles() (count int) {
	_ = filepath.WalkDir(t.dir, func(string, os.DirEntry, error) error {
		count++
		return nil // the engine may delete a file meanwhile
	})
	return count
}
