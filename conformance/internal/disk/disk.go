// Package disk puts a simulated disk under one directory of an unmodified
// program. The disk can hang, fill up and lose power.
//
// Linux hands the program's fsync and fdatasync calls to this process, through
// seccomp's user notification, which needs no privilege. A sync of a file
// records its content, and a sync of a directory its entries. After a loss of
// power the directory is rebuilt from those records alone, so it keeps what
// POSIX promises and no more. The package knows no engine and no file format.
//
// A simulated member has no process of its own, and takes the [Disk] as its files instead.
//
// O_SYNC and msync are not seen: what they make durable counts as unsynced.
package disk

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Calls says which calls of a program reach the disk.
type Calls int

const (
	// Syncs is enough for every fault. A full disk then fails only the sync, as
	// a file system does that allocates late.
	Syncs Calls = iota
	// SyncsAndWrites lets a full disk fail writes too. It slows every write of
	// the program, to sockets as well.
	SyncsAndWrites
	// SyncsWritesAndReads is for [Disk.Break].
	SyncsWritesAndReads
)

// Call is a kind of system call.
type Call string

// The kinds.
const (
	Read  Call = "read"
	Write Call = "write"
	Sync  Call = "sync"
)

// Disk holds what is durable of one directory, through all the processes that
// use it. Its methods may be called from any goroutine.
type Disk struct {
	dir       string
	calls     Calls
	closed    chan struct{}
	listeners sync.WaitGroup

	mu      sync.Mutex
	durable image
	hang    *hang
	delay   time.Duration
	full    func(path string) bool // nil while there is space
	broken  func(Call) syscall.Errno
	refused int
	failure error
	// beforeSync returns what to call once the sync has taken effect.
	beforeSync func(file string) (after func())
}

// hang is one period in which no sync returns.
type hang struct {
	// after is how many syncs may still pass.
	after         int
	reached, over chan struct{}
	reach         sync.Once
}

// New returns a disk under dir, whose parent must exist. All that dir holds
// already is durable. The caller must Close the disk.
func New(dir string, calls Calls) (*Disk, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	d := &Disk{dir: filepath.Join(parent, filepath.Base(dir)), calls: calls, closed: make(chan struct{}), durable: image{byInode: map[uint64]*node{}}}
	return d, d.Settle()
}

// Settle makes all that the directory holds durable, as after a change by hand.
func (d *Disk) Settle() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.durable.reset(d.dir)
}

// Hang keeps every sync from returning, and from taking effect, until Resume.
// The channel is closed once a sync is waiting.
func (d *Disk) Hang() <-chan struct{} { return d.HangAfter(0) }

// HangAfter is a Hang that lets some syncs through first. It does not change a hang that
// has been asked for.
func (d *Disk) HangAfter(syncs int) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hang == nil {
		d.hang = &hang{after: syncs, reached: make(chan struct{}), over: make(chan struct{})}
	}
	return d.hang.reached
}

// Slow makes each sync take longer by delay, until Slow(0).
func (d *Disk) Slow(delay time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.delay = delay
}

// Resume ends a hang.
func (d *Disk) Resume() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hang != nil {
		close(d.hang.over)
		d.hang = nil
	}
}

// Fill fails calls with ENOSPC until Free, for the files whose path within the
// directory is accepted.
func (d *Disk) Fill(accept func(path string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.full, d.refused = accept, 0
}

// Break has result decide each call, one at a time, until Break(nil). Zero lets a
// call go ahead.
func (d *Disk) Break(result func(Call) syscall.Errno) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.broken = result
}

// Refused counts the calls that have failed since the disk last filled up.
func (d *Disk) Refused() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.refused
}

// Free makes space again.
func (d *Disk) Free() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.full = nil
}

// CutPower lets the program come to its next sync, unless ctx ends first, and
// calls kill, which must end the program and wait for that. It then drops all
// that was not synced, and returns the number of sectors lost from the files
// that remain.
//
// With a source of randomness the loss is partial, which tears writes: each
// unsynced sector of those files has an even chance to survive.
func (d *Disk) CutPower(ctx context.Context, kill func(), tear *rand.Rand) (lost int, err error) {
	defer d.Resume()
	select {
	case <-d.Hang():
	case <-ctx.Done():
	}
	kill()
	if tear == nil {
		return d.drop(KeepNone)
	}
	return d.drop(KeepSome(tear))
}

// Drop is a loss of power once the program has ended.
func (d *Disk) Drop(keep Keep) error {
	_, err := d.drop(keep)
	return err
}

func (d *Disk) drop(keep Keep) (lost int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if lost, err = d.durable.restore(d.dir, keep); err != nil {
		return lost, err
	}
	return lost, d.durable.reset(d.dir)
}

// Close is called once the programs have ended. It reports any failure of the
// simulation itself.
func (d *Disk) Close() error {
	close(d.closed)
	d.Resume()
	d.listeners.Wait()
	d.durable.clear()
	return d.failure
}

// call is a system call that waits for the disk's answer.
type call struct {
	kind Call
	// file is a link to the file that the call is about.
	file string
	// waiting reports whether the caller is still there.
	waiting func() bool
}

// serve returns the result of a call, unless it is left to the kernel.
func (d *Disk) serve(c call) (result syscall.Errno, answered bool) {
	target, _ := os.Readlink(c.file)
	if target != d.dir && !strings.HasPrefix(target, d.dir+string(filepath.Separator)) {
		return 0, false
	}
	if errno := d.admit(c.kind, target); errno != 0 {
		return errno, true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if c.kind != Sync || !c.waiting() {
		return 0, false
	}
	if d.beforeSync != nil {
		defer d.beforeSync(target)()
	}
	if err := d.durable.record(c.file); err != nil && c.waiting() {
		d.failure = errors.Join(d.failure, err)
		return syscall.EIO, true
	}
	return 0, true
}

// admit waits for as long as the disk takes over a call, and says whether it fails.
func (d *Disk) admit(kind Call, file string) syscall.Errno {
	d.mu.Lock()
	defer d.mu.Unlock()
	if kind == Sync {
		d.awaitSyncLocked()
	}
	if d.broken != nil {
		if errno := d.broken(kind); errno != 0 {
			return errno
		}
	}
	if path, inside := strings.CutPrefix(file, d.dir+string(filepath.Separator)); inside && kind != Read && d.full != nil && d.full(path) {
		d.refused++
		return syscall.ENOSPC
	}
	return 0
}

func (d *Disk) awaitSyncLocked() {
	if delay := d.delay; delay > 0 {
		d.mu.Unlock()
		time.Sleep(delay)
		d.mu.Lock()
	}
	if d.hang != nil && d.hang.after > 0 {
		d.hang.after--
		return
	}
	for d.hang != nil {
		h := d.hang
		d.mu.Unlock()
		h.reach.Do(func() { close(h.reached) })
		<-h.over
		d.mu.Lock()
	}
}
