// Package copying lets a program such as cp copy the files of a running member.
//
// Such a program lists a directory, and fails if a file has gone by the time that it
// gets there. A fixed delay before each deletion would not help, since the file can be
// listed during the delay. So a [Watcher] has the kernel report who opens what. A
// directory that is opened, and then a file, is taken for a copy, and deletions wait
// until it must have ended. Otherwise they take place at once, and cost no space.
//
// The member's own use of a watched directory goes through the Watcher, which keeps it
// open, so that this is not taken for a copy. Only Linux has the reports.
package copying

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
)

const (
	// A copy is given minCopyTime, and one second for every copyRate bytes.
	minCopyTime = 5 * time.Second
	copyRate    = 10 << 20
	// firstOpenTime is how long after a listing a copy may open its first file.
	firstOpenTime = time.Second

	// What waits is limited in size, in its share of the free space, and in time.
	maxWaitingBytes = 1 << 30
	freeShare       = 4
	maxWait         = 5 * time.Minute
	// Beyond ampleBytes, a file goes as soon as the copy has it. That could fail a second copy
	// that overlaps the first, but keeps one copy after another from piling files up.
	ampleBytes = 64 << 20

	recheckInterval = 100 * time.Millisecond
)

// Watcher notices copies of some directories. It is safe for concurrent use, and its
// zero value watches none.
type Watcher struct {
	// Files opens the directories. It is set before the first use.
	Files host.Files

	// deleting keeps deletions in order, and is taken before mu.
	deleting sync.Mutex
	waiting  []deletion
	recheck  *time.Timer

	mu      sync.Mutex
	reports *reports
	folders []*folder
	// listed is when a listing was noticed that no open has followed yet.
	listed time.Time
	// copyEnds is when the last copy must have ended.
	copyEnds time.Time
}

type folder struct {
	host.File
	watch int
	// reading holds the names that have been opened and not closed.
	reading map[string]bool
	// copied has the names that wait to be deleted, and says whether each has been opened since
	// it began to wait, and since the last listing.
	copied map[string]bool
}

func (f *folder) note(r report) {
	switch r.event {
	case opened:
		f.reading[r.name] = true
		if _, waits := f.copied[r.name]; waits {
			f.copied[r.name] = true
		}
	case closed:
		delete(f.reading, r.name)
	case lost:
		clear(f.reading)
		fallthrough
	case listed:
		for name := range f.copied {
			f.copied[name] = false
		}
	}
}

type deletion struct {
	path  string
	bytes int64
	since time.Time
	do    func() error
}

// Watch watches dir until stop is called. It does nothing if the kernel cannot report.
func (w *Watcher) Watch(dir string) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	file, err := host.OpenFile(w.Files, filepath.Clean(dir), os.O_RDONLY, 0)
	if err != nil {
		return func() {}
	}
	f := &folder{File: file, reading: map[string]bool{}, copied: map[string]bool{}}
	if w.reports == nil {
		w.reports = openReports()
	}
	f.watch = w.reports.add(dir)
	w.folders = append(w.folders, f)
	return sync.OnceFunc(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.notice()
		w.folders = slices.DeleteFunc(w.folders, func(other *folder) bool { return other == f })
		w.reports.remove(f.watch)
		_ = file.Close() // it was only read
	})
}

func (w *Watcher) folder(dir string) *folder {
	for _, f := range w.folders {
		if f.OS().Name() == filepath.Clean(dir) {
			return f
		}
	}
	return nil
}

// SyncDir makes the names in dir durable.
func (w *Watcher) SyncDir(dir string) error {
	w.mu.Lock()
	f := w.folder(dir)
	w.mu.Unlock()
	if f != nil {
		return f.Sync()
	}
	return host.SyncDirs(w.Files, dir)
}

// ReadDir is like [os.ReadDir].
func (w *Watcher) ReadDir(dir string) ([]fs.DirEntry, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.readDir(dir)
}

func (w *Watcher) readDir(dir string) ([]fs.DirEntry, error) {
	f := w.folder(dir)
	if f == nil {
		return os.ReadDir(dir)
	}
	if _, err := f.OS().Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	entries, err := f.OS().ReadDir(0)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// size returns that of a file, or of the files in a directory. What cannot be read counts as empty.
func (w *Watcher) size(path string) (bytes int64) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return info.Size()
	}
	entries, _ := w.readDir(path)
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// notice reads the reports so far. They have no times, so each counts as new.
func (w *Watcher) notice() {
	now, copied := time.Now(), false
	for r := range w.reports.all {
		switch r.event {
		case listed:
			w.listed = now
		case opened:
			copied, w.listed = copied || !w.listed.IsZero(), time.Time{}
		case closed, lost:
		}
		for _, f := range w.folders {
			if f.watch == r.watch || r.event == lost {
				f.note(r)
			}
		}
	}
	if copied {
		var bytes int64
		for _, f := range w.folders {
			bytes += w.size(f.OS().Name())
		}
		w.copyEnds = now.Add(minCopyTime + time.Duration(bytes/copyRate)*time.Second)
	}
}

// Reading reports whether a file has been opened since its directory is watched, and is still open.
func (w *Watcher) Reading(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notice()
	f := w.folder(filepath.Dir(path))
	return f != nil && f.reading[filepath.Base(path)]
}

// Remove deletes a file whose name will not be used again, once no copy can be about to open it.
func (w *Watcher) Remove(path string) error {
	return w.RemoveWith(path, func() error { return os.Remove(path) })
}

// RemoveWith is like [Watcher.Remove], for a file or a directory that do deletes. If that has
// to wait, its failure goes unreported, and the next start deletes what is left.
func (w *Watcher) RemoveWith(path string, do func() error) error {
	w.deleting.Lock()
	defer w.deleting.Unlock()
	if slices.ContainsFunc(w.waiting, func(d deletion) bool { return d.path == path }) {
		return nil
	}
	w.mu.Lock()
	w.notice()
	d := deletion{path: path, bytes: w.size(path), since: time.Now(), do: do}
	if f := w.folder(filepath.Dir(path)); f != nil {
		f.copied[filepath.Base(path)] = false
	}
	w.mu.Unlock()
	if len(w.waiting) == 0 && w.isDue(d, d.bytes) {
		return do()
	}
	w.waiting = append(w.waiting, d)
	w.deleteDue()
	return nil
}

// isDue reports whether d is to take place now, while some bytes wait, and if so forgets its name.
func (w *Watcher) isDue(d deletion, waiting int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notice()
	dir, name, waited := filepath.Dir(d.path), filepath.Base(d.path), time.Since(d.since)
	f := w.folder(dir)
	// A program that only lists, again and again, must not hold a deletion up.
	wanted := time.Now().Before(w.copyEnds) && waited < maxWait || time.Since(w.listed) < firstOpenTime && waited < 2*firstOpenTime
	if waiting > ampleBytes && f != nil && f.copied[name] {
		wanted = false
	}
	if wanted && waiting <= min(maxWaitingBytes, space.Free(dir)/freeShare) {
		return false
	}
	if f != nil {
		delete(f.copied, name)
	}
	return true
}

// deleteDue deletes what need not wait, or may not, oldest first. The caller holds w.deleting.
func (w *Watcher) deleteDue() {
	var bytes int64
	for _, d := range w.waiting {
		bytes += d.bytes
	}
	var left []deletion
	for _, d := range w.waiting {
		if w.isDue(d, bytes) {
			bytes -= d.bytes
			_ = d.do()
		} else {
			left = append(left, d)
		}
	}
	w.waiting = left
	if len(w.waiting) > 0 && w.recheck == nil {
		w.recheck = time.AfterFunc(recheckInterval, func() {
			w.deleting.Lock()
			defer w.deleting.Unlock()
			w.recheck = nil
			w.deleteDue()
		})
	}
}

// Close deletes all that waits. Every watch must have been stopped.
func (w *Watcher) Close() {
	w.deleting.Lock()
	defer w.deleting.Unlock()
	for _, d := range w.waiting {
		_ = d.do()
	}
	w.waiting = nil
	if w.recheck != nil {
		w.recheck.Stop()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reports.close()
	w.reports = nil
}

// report is one thing that was done in a watched directory.
type report struct {
	watch int
	event event
	name  string
}

type event int

const (
	listed event = iota
	opened
	closed
	// lost means that the kernel has dropped reports.
	lost
)
