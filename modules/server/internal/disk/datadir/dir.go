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
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

// Dir is a locked data directory. It is safe for concurrent use, and its
// getters never wait for the disk. Every change is durable when it returns.
type Dir struct {
	path string
	lock *os.File
	// logLocks and foundLog are for a log outside the directory: see waldir.go.
	logLocks []*os.File
	foundLog string
	// made lists the directories that opening had to make, outermost first.
	made []string
	// owner is nil unless root is working on another user's data.
	owner *owner
	// creating is set once this process has begun a first stamp.
	creating bool
	// tidied is set once the directory has been readied for writing.
	tidied bool

	// writing is held across each change of the stamp.
	writing sync.Mutex
	// failed is set when a stamp may or may not have reached the disk. From
	// then on nothing is written or deleted.
	failed error

	mu             sync.Mutex
	record         record
	stamped        bool
	lastGeneration uint64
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
func (d *Dir) Path() string { return d.path }

// ScratchPath returns an existing directory for temporary files, which is
// emptied at every start.
func (d *Dir) ScratchPath() string { return filepath.Join(d.path, scratchName) }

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
	return Generation{number: n, path: filepath.Join(d.path, generationName(n))}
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
	d.mu.Lock()
	d.lastGeneration++
	gen := d.generation(d.lastGeneration)
	d.mu.Unlock()
	if err := os.Mkdir(gen.path, dirMode); err != nil {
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
		return fmt.Errorf("data directory %s is %w", d.path, ErrNotEmpty)
	}
	if err := syncDirs(gen.path, d.LogPath(), d.path); err != nil {
		return err
	}
	if err := d.commit(record{Stamp: stamp, Generation: gen.number}, firstStampName); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(d.path, restoringName))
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
		return syncDirs(gen.path, d.path)
	})
	return former, err
}

// Remove deletes a generation. It never deletes one that a restart could find
// to be live.
func (d *Dir) Remove(gen Generation) error {
	d.writing.Lock()
	failed := d.failed
	d.writing.Unlock()
	if failed != nil {
		return failed
	}
	if gen.number == d.current().Generation {
		return fmt.Errorf("%s is the live generation", gen.path)
	}
	return os.RemoveAll(gen.path)
}

func (d *Dir) update(change func(*record) error) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	if d.Empty() {
		return noData(d.path)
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

// commit writes r under a temporary name and renames it over the stamp.
func (d *Dir) commit(r record, temporary string) error {
	if d.failed != nil {
		return d.failed
	}
	content, err := r.encode()
	if err != nil {
		return err
	}
	temporary = filepath.Join(d.path, temporary)
	if err := errors.Join(writeSynced(temporary, content), d.keepOwner()); err != nil {
		return fmt.Errorf("write the data directory's stamp: %w", err)
	}
	if err = os.Rename(temporary, filepath.Join(d.path, stampName)); err == nil {
		err = syncDirs(d.path)
	}
	if err != nil {
		d.failed = fmt.Errorf("replace the data directory's stamp: %w", err)
		return d.failed
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.record, d.stamped = r, true
	return nil
}

// Tidy deletes what interrupted work left behind, and readies the directory
// for writing. Open and OpenNew have called it.
func (d *Dir) Tidy() error {
	d.tidied = true
	if !d.Empty() {
		if err := d.settleLog(); err != nil {
			return err
		}
		if _, linked := d.logLink(); linked {
			if err := d.nameLogUser(d.LogPath()); err != nil {
				return err
			}
		}
		if err := d.sweep(stampName, forcedName, historyName, progressName, etcdName, logName, filepath.Base(d.Live().path)); err != nil {
			return err
		}
		return errors.Join(os.Mkdir(d.ScratchPath(), dirMode), d.keepEtcdOut(), d.keepOwner())
	}
	if err := writeSynced(filepath.Join(d.path, firstStampName), nil); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	d.creating = true
	if err := d.sweep(firstStampName, restoringName); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(d.LogPath(), dirMode), os.Mkdir(d.ScratchPath(), dirMode), d.keepEtcdOut())
}

// sweep durably deletes all that is Rung's, but for the names to keep.
func (d *Dir) sweep(keep ...string) error {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return err
	}
	// The stamp that makes these files stale may not be durable yet.
	if err := syncDirs(d.path); err != nil {
		return err
	}
	for _, e := range entries {
		if owned(e) && !slices.Contains(keep, e.Name()) {
			if err := os.RemoveAll(filepath.Join(d.path, e.Name())); err != nil {
				return err
			}
		}
	}
	return syncDirs(d.path)
}

// Close releases the lock. A directory that never reached Create is put back
// as it was found. Backends and the log must have been closed.
func (d *Dir) Close() error {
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
	d.failed = fmt.Errorf("data directory %s: %w", d.path, os.ErrClosed)
	return errors.Join(err, d.unlock())
}

func (d *Dir) abandon() error {
	if err := d.sweep(firstStampName); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(d.path, firstStampName)); err != nil {
		return err
	}
	for _, path := range slices.Backward(d.made) {
		// This fails, rightly, if something else has been put there since.
		_ = os.Remove(path)
	}
	return nil
}
