package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

// Dir is a locked data directory. It is safe for concurrent use, and its
// getters never wait for the disk. Every change is durable when it returns.
type Dir struct {
	// top is the data directory. A file's place in it depends on the layout: see [Dir.entry].
	top   string
	files host.Files
	lock  host.File
	// partLocks are on what can be moved or linked into another data directory.
	partLocks []host.File
	// foundLog is for a log outside the directory: see waldir.go.
	foundLog string
	// made lists the directories that opening had to make, outermost first.
	made []string
	// owner is nil unless root is working on another user's data.
	owner *owner
	// first is the stage that Create records. It is noEtcd unless the directory was opened beside etcd.
	first etcdStage
	// creating is set once this process has begun a first stamp.
	creating bool
	// tidied is set once the directory has been readied for writing.
	tidied bool

	copies copying.Watcher

	// writing is held across each change of the stamp, and so of the layout.
	writing sync.Mutex
	// failed is set when a stamp may or may not have reached the disk. From
	// then on nothing is written or deleted.
	failed         error
	lastGeneration uint64

	mu      sync.Mutex
	record  record
	stamped bool
}

var _ schema.Versioned = (*Dir)(nil)

// Generation is a directory for one backend.
type Generation struct {
	number uint64
	path   string
}

// Path is where the backend is opened.
func (g Generation) Path() string { return g.path }

// Path returns the directory as it was named to Open.
func (d *Dir) Path() string { return d.top }

// ScratchPath returns an existing directory for temporary files, which is
// emptied at every start.
func (d *Dir) ScratchPath() string { return d.lasting(scratchName) }

// Files returns what the directory was opened through.
func (d *Dir) Files() host.Files { return d.files }

// Copies returns the watcher through which the engines delete their files.
func (d *Dir) Copies() *copying.Watcher { return &d.copies }

// Empty reports whether the directory still awaits Create.
func (d *Dir) Empty() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.stamped
}

// Stamp returns the current stamp.
func (d *Dir) Stamp() Stamp { return d.current().Stamp }

// StorageVersion returns the oldest release that may open the directory.
func (d *Dir) StorageVersion() version.Version { return d.current().Storage }

// Live returns the generation that holds the member's state.
func (d *Dir) Live() Generation { return d.generation(d.current().Generation) }

func (d *Dir) current() record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.record
}

func (d *Dir) generation(n uint64) Generation {
	// With the separator, even a call that follows no link sees a directory.
	return Generation{number: n, path: d.lasting(generationName(n)) + string(filepath.Separator)}
}

// SetStorageVersion raises or lowers the storage version.
func (d *Dir) SetStorageVersion(v version.Version) error {
	return d.update(func(r *record) error {
		r.Storage = v
		return nil
	})
}

// NextBoot returns a boot count above every earlier one and above seen, the
// highest that the replicated state remembers for this member.
func (d *Dir) NextBoot(seen uint64) (uint64, error) {
	var boot uint64
	err := d.update(func(r *record) error {
		boot = max(r.Boots, seen) + 1
		r.Boots = boot
		return nil
	})
	return boot, err
}

// NewGeneration makes an empty directory for a backend. It goes to Create, to
// a switch or to Remove.
func (d *Dir) NewGeneration() (Generation, error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	if err := d.checkWritable(); err != nil {
		return Generation{}, err
	}
	d.lastGeneration++
	gen := d.generation(d.lastGeneration)
	if err := d.makeDir(generationName(gen.number)); err != nil {
		return gen, err
	}
	// After a kill, the directory's owner must be able to delete it.
	return gen, d.keepOwner()
}

// Create turns an empty directory into a member's. The backend in gen, and the
// log if it was written, must be durable.
func (d *Dir) Create(stamp Stamp, gen Generation) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	if !d.Empty() {
		return fmt.Errorf("data directory %s is %w", d.top, ErrNotEmpty)
	}
	if err := d.syncDirs(gen.path, d.LogPath(), d.top); err != nil {
		return err
	}
	if err := d.commit(record{Stamp: stamp, Generation: gen.number, Etcd: d.first}, firstStampName); err != nil {
		return err
	}
	return os.RemoveAll(d.entry(restoringName))
}

// SwitchToSnapshot makes gen, whose backend durably holds the snapshot at an
// index, the live generation, and raises the storage version to at least that of
// its rows. [Dir.CheckLog] then lets the log lack that index. It returns the
// former generation, to be removed once its backend is closed.
func (d *Dir) SwitchToSnapshot(gen Generation, at consensus.Index, rows version.Version) (former Generation, err error) {
	return d.switchTo(gen, func(r *record) {
		r.Snapshot, r.Migrations = at, 0
		if r.Storage.Less(rows) {
			r.Storage = rows
		}
	})
}

// SwitchToCopy is like [Dir.SwitchToSnapshot], for a generation that holds all
// of the live one's rows on another engine.
func (d *Dir) SwitchToCopy(gen Generation, engine backend.Name) (former Generation, err error) {
	return d.switchTo(gen, func(r *record) { r.Backend = engine })
}

func (d *Dir) switchTo(gen Generation, describe func(*record)) (former Generation, err error) {
	err = d.update(func(r *record) error {
		former, r.Generation = d.generation(r.Generation), gen.number
		describe(r)
		return errors.Join(d.copies.SyncDir(gen.path), d.sync())
	})
	return former, err
}

// Remove deletes a generation, once no copy is about to read it. It never deletes
// one that a restart could find to be live.
func (d *Dir) Remove(gen Generation) error {
	d.writing.Lock()
	failed := d.checkWritable()
	d.writing.Unlock()
	if failed != nil {
		return failed
	}
	if gen.number == d.current().Generation {
		return fmt.Errorf("%s is the live generation", gen.path)
	}
	return d.copies.RemoveWith(gen.path, func() error { return d.remove(gen) })
}

func (d *Dir) remove(gen Generation) error {
	// The files go first and without the lock, as that is slow.
	files, _ := os.ReadDir(gen.path)
	for _, file := range files {
		if err := os.RemoveAll(filepath.Join(gen.path, file.Name())); err != nil {
			return err
		}
	}
	d.writing.Lock()
	defer d.writing.Unlock()
	name := generationName(gen.number)
	return inOrder(remove(d.entry(name)), remove(d.outer(name)))
}

func (d *Dir) update(change func(*record) error) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	if d.Empty() {
		return noData(d.top)
	}
	next := d.current()
	if err := change(&next); err != nil {
		return err
	}
	if next == d.current() {
		return d.failed
	}
	return d.commit(next, nextStampName)
}

// commit makes r the stamp, and gives the directory the layout of its storage version.
// While files move, the stamp is at the top and has the higher version, so a release that
// knows only one layout keeps off.
func (d *Dir) commit(r record, temporary string) error {
	if err := d.checkWritable(); err != nil {
		return err
	}
	r.MemberFile = r.Etcd == noEtcd && !r.nested()
	content, err := r.encode()
	if err != nil {
		return err
	}
	inside := present(d.inner(stampName))
	if !inside && d.current().nested() {
		return fmt.Errorf("data directory %s is %w: %s was taken away while it was in use", d.top, ErrMixed, d.outer(memberName))
	}
	if inside != r.nested() {
		if err := d.checkMovable(r.Storage); err != nil {
			return err
		}
	}
	if err = d.writeSynced(d.entry(temporary), content); err == nil && !inside && r.MemberFile {
		err = d.writeMemberFile(r)
	}
	if err := errors.Join(err, d.keepOwner()); err != nil {
		return fmt.Errorf("write the data directory's stamp: %w", err)
	}
	if inside && r.MemberFile {
		if err := d.moveOut(r); err != nil {
			return d.fail("move the data out of "+d.outer(memberName), err)
		}
	}
	stamp := d.entry(stampName)
	if err := inOrder(d.renameDraft(d.entry(temporary), stamp), func() error { return d.syncDirs(filepath.Dir(stamp)) }); err != nil {
		return d.fail("replace the data directory's stamp", err)
	}
	if r.nested() {
		if err := d.moveIn(); err != nil {
			return d.fail("move the data into "+d.outer(memberName), err)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.record, d.stamped = r, true
	return nil
}

func (d *Dir) fail(doing string, err error) error {
	d.failed = fmt.Errorf("%s: %w", doing, err)
	return d.failed
}

// Tidy finishes or deletes what interrupted work left behind, and readies the
// directory for writing. Open and OpenNew have called it.
func (d *Dir) Tidy() error {
	if d.Empty() {
		return d.beginCreation()
	}
	// This may undo the first steps of a move out, which its caller then repeats.
	if d.current().nested() {
		if err := inOrder(d.moveIn, remove(d.inner(memberName))); err != nil {
			return fmt.Errorf("move the data into %s: %w", d.outer(memberName), err)
		}
	} else if !d.BesideEtcd() {
		if err := d.writeMemberFile(d.current()); err != nil {
			return err
		}
	}
	if err := d.settleLog(); err != nil {
		return err
	}
	keep := []string{stampName, logName, nextLogName, generationName(d.current().Generation)}
	if !d.current().nested() {
		keep = append(keep, memberName)
	}
	if err := d.sweep(append(keep, smallFiles...)...); err != nil {
		return err
	}
	d.tidied = true
	if _, linked := d.logLink(); linked {
		if err := d.nameLogUser(d.LogPath()); err != nil {
			return err
		}
	}
	return errors.Join(d.makeDir(scratchName), d.keepOwner(), d.clearAfterEtcd())
}

// beginCreation uses the older layout whatever the storage version will be.
func (d *Dir) beginCreation() error {
	if err := d.writeSynced(d.outer(firstStampName), nil); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	d.creating, d.tidied = true, true
	if err := d.sweep(firstStampName, restoringName); err != nil {
		return err
	}
	if err := errors.Join(d.makeDir(logName), d.makeDir(scratchName)); err != nil || d.BesideEtcd() {
		return err
	}
	return inOrder(func() error { return d.writeMemberFile(record{}) }, d.clearAfterEtcd)
}

// Close releases the lock. A directory that never reached Create is put back
// as it was found. Backends and the log must have been closed.
func (d *Dir) Close() error {
	d.copies.Close()
	d.writing.Lock()
	defer d.writing.Unlock()
	if errors.Is(d.failed, os.ErrClosed) {
		return nil
	}
	var err error
	if d.Empty() && d.creating && d.failed == nil {
		err = d.abandon()
	} else if d.tidied {
		err = d.keepOwner()
	}
	d.failed = fmt.Errorf("data directory %s: %w", d.top, os.ErrClosed)
	return errors.Join(err, d.unlock())
}

func (d *Dir) abandon() error {
	if err := d.sweep(firstStampName); err != nil {
		return err
	}
	if err := os.Remove(d.outer(firstStampName)); err != nil {
		return err
	}
	for _, path := range slices.Backward(d.made) {
		// This fails, rightly, if something else has been put there since.
		_ = os.Remove(path)
	}
	return nil
}
