package backendsuite

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/disk"
)

// SyncsWithoutFsync is implemented by a driver whose engine makes data durable with
// O_SYNC or msync. The simulated disk sees only fsync and fdatasync, so the specs that
// need it are skipped, and the engine's author must test what they would.
type SyncsWithoutFsync interface{ SyncsWithoutFsync() }

var recoverySpecs = []spec{
	{"syncs what it recovered from a killed process", func(t *fixture) {
		d := t.simulateDisk(disk.SyncsWritesAndReads)
		for call := range 6 {
			t.interrupt(d, syncing, trouble{call: 3 * call})
			p := t.startChild(resting, d.Attach)
			p.awaitSyncs(1)
			p.await()
			t.dropUnsynced(d)
			t.inspect(func() { t.holdsPrefix() })
		}
	}},

	{"clears away what killed defragmentations leave", func(t *fixture) {
		d := t.simulateDisk(disk.SyncsWritesAndReads)
		settled := func() int {
			t.open()
			t.must(t.db.Defragment(t.ctx))
			t.must(t.close())
			t.must(d.Settle())
			return t.storedFiles()
		}
		t.interrupt(d, syncing, trouble{})
		usual := settled()
		for call := range 24 {
			t.interrupt(d, repeating, trouble{call: call})
		}
		t.Expect(settled()).To(BeNumerically("<=", usual+3), "the number of files")
	}},
}

var failureSpecs = []spec{
	{"reports a full disk, or keeps its data", func(t *fixture) {
		t.failInTurn(varied, syscall.ENOSPC, trouble{failing: disk.Write}, trouble{failing: disk.Write, lasts: true}, trouble{failing: disk.Sync, lasts: true})
	}},
	{"reports an I/O error, or keeps its data", func(t *fixture) {
		t.failInTurn(varied, syscall.EIO, trouble{failing: disk.Write}, trouble{failing: disk.Sync, lasts: true})
	}},
	{"reports a failed write of a large batch, or keeps its data", func(t *fixture) {
		t.series = newSeries(t.series.seed, true)
		t.failInTurn(brief, syscall.EIO, trouble{failing: disk.Write})
	}},

	{"reports a failed read, and does not take it for missing rows", func(t *fixture) { t.failReads(reading) }},
	{"loses no row to a failed read in a defragmentation", func(t *fixture) { t.failReads(rewriting) }},
}

func (t *fixture) simulateDisk(calls disk.Calls) *disk.Disk {
	if _, unseen := t.driver.(SyncsWithoutFsync); unseen || !disk.Supported() {
		t.skip("the simulated disk needs Linux, and an engine that calls fsync or fdatasync")
	}
	d, err := disk.New(t.dir, calls)
	t.must(err)
	t.cleanUp(func() { t.must(d.Close()) })
	return d
}

func (t *fixture) dropUnsynced(d *disk.Disk) {
	before := t.fingerprint()
	t.log.Add("the power fails, and all that was not synced is lost")
	t.must(d.Drop(disk.KeepNone))
	t.circumstances = "The files that the last loss of power changed:\n  " + cmp.Or(t.changesSince(before), "none")
}

// failInTurn runs a job on an empty directory again and again, with a later call failing each
// time. After the first few calls it takes growing strides.
func (t *fixture) failInTurn(j job, errno syscall.Errno, troubles ...trouble) {
	t.dir = filepath.Join(t.dir, "store")
	d := t.simulateDisk(disk.SyncsAndWrites)
	for _, e := range troubles {
		for reached := true; reached; e.call += 1 + e.call/8 {
			t.must(errors.Join(os.RemoveAll(t.dir), os.Mkdir(t.dir, 0o700), d.Settle()))
			t.synced, e.errno = 0, errno
			reached = t.interrupt(d, j, e)
			t.dropUnsynced(d)
			t.inspect(func() { t.holdsPrefix() })
		}
	}
}

// failReads runs a job again and again, with a later read failing each time.
func (t *fixture) failReads(j job) {
	t.open()
	for t.synced < 400 {
		t.synced++
		if t.must(commit(t.db, t.series.batch(t.synced))); t.synced == 300 {
			t.must(t.db.Defragment(t.ctx))
		}
	}
	t.must(t.close())
	d := t.simulateDisk(disk.SyncsWritesAndReads)
	// read returns how many reads the child made.
	read := func(failing int64) int64 {
		var reads atomic.Int64
		d.Break(func(c disk.Call) syscall.Errno {
			if c == disk.Read && reads.Add(1) == failing {
				return syscall.EIO
			}
			return 0
		})
		t.log.Add("read number %d of the next process is to fail", failing)
		t.startChild(j, d.Attach).await()
		return reads.Load()
	}
	for _, total := range []int64{read(0), read(0)} { // the first run may recover more than later ones
		for failing := int64(1); failing <= total; failing += 1 + total/12 {
			read(failing)
		}
	}
	t.inspect(func() { t.holdsPrefix() })
}

// trouble is what becomes of a child.
type trouble struct {
	// call counts the writes and syncs that pass first. A child with no script
	// syncs batches of its own before they are counted.
	call int
	// errno is the result of the next call of the failing kind, and if it lasts, of all
	// later ones. Without an errno, the child is killed in its next call.
	errno   syscall.Errno
	failing disk.Call
	lasts   bool
}

const (
	// syncsAfterFailure is how long a child may carry on as if nothing had failed.
	syncsAfterFailure = 3
	// stuckAfter is the silence after which a child is taken to be retrying for ever.
	// Ending one too soon only spares it.
	stuckAfter = 300 * time.Millisecond
	// maxSyncs ends a child that makes too few calls to meet its trouble.
	maxSyncs = 50
)

// interrupt runs a child into trouble, and returns once it is dead. It reports whether a call failed.
func (t *fixture) interrupt(d *disk.Disk, j job, e trouble) bool {
	var (
		victim   atomic.Pointer[os.Process]
		happened atomic.Bool
	)
	left := e.call
	d.Break(func(c disk.Call) syscall.Errno {
		switch child := victim.Load(); {
		case child == nil && e.errno == 0 || c == disk.Read || e.errno != 0 && c != e.failing:
			return 0
		case left > 0:
			left--
			return 0
		case e.errno == 0:
			_ = child.Kill() // it may be dying already
			return syscall.EIO
		case happened.Swap(true) && !e.lasts:
			return 0
		}
		return e.errno
	})
	defer d.Break(nil)

	p := t.startChild(j, d.Attach)
	defer p.kill()
	if _, scripted := scripts[j]; !scripted {
		p.awaitSyncs(2)
	}
	if e.errno == 0 {
		victim.Store(p.cmd.Process)
		t.log.Add("  it is killed after %d more writes and syncs", e.call)
	} else {
		t.log.Add("  after %d others, a %s fails with %q (later ones too: %t)", e.call, e.failing, e.errno.Error(), e.lasts)
	}
	for syncs, since := 0, 0; syncs < maxSyncs && since < syncsAfterFailure; {
		select {
		case r, running := <-p.reports:
			if !running {
				return happened.Load()
			}
			p.note(r)
			if syncs++; happened.Load() {
				since++
			}
		case <-time.After(stuckAfter):
			if happened.Load() {
				return true
			}
		}
	}
	return happened.Load()
}
