package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// The reasons for which a directory is refused. Each is wrapped in an error
// that gives the values and the way out.
var (
	ErrInUse     = errors.New("in use by another process")
	ErrNoData    = errors.New("holds no Rung data")
	ErrNotEmpty  = errors.New("not empty")
	ErrEtcd      = errors.New("written by etcd")
	ErrNotTheTop = errors.New("not a data directory")
	ErrMixed     = errors.New("partly moved or replaced")
	ErrDamaged   = errors.New("damaged")
	ErrTooNew    = errors.New("too new for this binary")
	ErrTooOld    = errors.New("too old for this binary")
	ErrEngine    = errors.New("belongs to another engine")
	ErrOtherLog  = errors.New("not this data directory's")
	ErrMigrating = errors.New("in the middle of an offline migration")
	ErrRestoring = errors.New("what an interrupted restore left")
)

// Wants is what a process requires of a directory.
type Wants struct {
	// Range holds the storage versions that the binary serves.
	version.Range
	// Backend and Consensus are what the operator asked for by name. Empty
	// accepts whatever the directory remembers.
	Backend   backend.Name
	Consensus consensus.Name
	// WALDir is for [Dir.FindLog].
	WALDir string
	// BesideEtcd says that "member" is etcd's, and is to be left alone. Rung's data is then a
	// copy, at the top at every storage version, until [Dir.SetEtcdAside].
	BesideEtcd bool
	// Files is for [Open]. Nil means the machine's own, here and wherever else it is taken.
	Files host.Files
}

// Open locks path for a server, making the directory if need be. If it is
// [Dir.Empty], the caller goes on to [Dir.Create].
func Open(path string, wants Wants) (*Dir, error) {
	d := newDir(wants.Files, path, wants.firstStage())
	return d.open(true, func(d *Dir) error {
		if err := inOrder(d.dropUnfinishedConversion, func() error { return d.admitServer(wants) }, d.lockFoundLog, d.Tidy); err != nil {
			return err
		}
		if d.BesideEtcd() && !wants.BesideEtcd {
			return d.SetEtcdAside(wants.WALDir) // it was interrupted
		}
		return nil
	})
}

// Preview returns the refusal that a server would meet, and else whether path awaits
// [Dir.Create]. It takes no lock and writes nothing, so it works while a server runs.
func Preview(path string, wants Wants) (empty bool, err error) {
	d := newDir(nil, path, wants.firstStage())
	err = inOrder(d.checkTop, d.load, func() error { return d.admitServer(wants) }, func() error { return d.CheckWALDir(wants.WALDir) })
	return d.Empty(), err
}

func (d *Dir) admitServer(wants Wants) error {
	if err := d.admitBesideEtcd(wants.BesideEtcd); err != nil {
		return err
	}
	switch {
	case !d.Empty():
		if err := errors.Join(d.CheckSettled(), d.findLog(wants.WALDir)); err != nil {
			return err
		}
		return d.Check(wants)
	case exists(d.top, restoringName):
		return fmt.Errorf("data directory %s is %w: repeat `rung snapshot restore`, or delete the directory to start without data", d.top, ErrRestoring)
	}
	return nil
}

// OpenNew locks path for a restore. It must be missing or empty.
func OpenNew(files host.Files, path string) (*Dir, error) {
	return newDir(files, path, noEtcd).open(true, func(d *Dir) error {
		entries, err := os.ReadDir(path)
		if err != nil {
			return err
		}
		for _, e := range entries {
			harmless := slices.Contains([]string{"lost+found", "fixtures"}, e.Name()) // the second holds generated certificates
			if !harmless && !etcddir.IsAside(e.Name()) && (!d.Empty() || !owned(e) && e.Name() != memberName) {
				return fmt.Errorf("data directory %s is %w (it holds %s): restore into a new directory", path, ErrNotEmpty, e.Name())
			}
		}
		if err := errors.Join(d.inheritOwner(), d.Tidy()); err != nil {
			return err
		}
		return errors.Join(d.writeSynced(filepath.Join(path, restoringName), nil), d.syncDirs(path))
	})
}

// OpenExisting locks a member's directory for an offline tool. It writes
// nothing, and leaves [Dir.Check], [Dir.CheckSettled] and [Dir.Tidy] to the
// caller.
func OpenExisting(files host.Files, path string) (*Dir, error) {
	return newDir(files, path, noEtcd).open(false, func(d *Dir) error {
		if d.Empty() {
			return noData(path)
		}
		return nil
	})
}

// ReadStamp reads a directory's stamp without its lock, so it works while a
// server runs.
func ReadStamp(path string) (Stamp, error) {
	r, found, err := (&Dir{top: path}).readRecord()
	if err == nil && !found {
		err = noData(path)
	}
	return r.Stamp, err
}

func noData(path string) error {
	return fmt.Errorf("data directory %s %w: check --data-dir", path, ErrNoData)
}

func newDir(files host.Files, path string, first etcdStage) *Dir {
	return &Dir{top: path, files: files, first: first, copies: copying.Watcher{Files: files}}
}

func (d *Dir) open(create bool, admit func(*Dir) error) (*Dir, error) {
	path, err := d.top, d.checkTop()
	if err != nil {
		return nil, err
	}
	if create {
		if d.made, err = d.makeAll(path); err != nil {
			return nil, fmt.Errorf("create data directory: %w", err)
		}
	}
	if d.lock, err = d.lockDir(path); err != nil {
		return nil, err
	}
	// A mounted volume often belongs to another user, and only its files to the service.
	d.owner = findOwner(d.entry(stampName), path)
	if err := inOrder(d.load, d.lockMember, d.lockLog, func() error { return admit(d) }); err != nil {
		return nil, errors.Join(err, d.unlock())
	}
	return d, nil
}

func (d *Dir) checkTop() error {
	switch {
	case !isFile(d.top):
		return nil
	case filepath.Base(d.top) == memberName:
		return d.notTheTop()
	}
	return fmt.Errorf("%s is %w but a plain file: check --data-dir", d.top, ErrNotTheTop)
}

// load reads the stamp, and judges what is beside it.
func (d *Dir) load() (err error) {
	if d.first == etcdConverted && d.hasFormer() {
		return nil
	}
	if d.record, d.stamped, err = d.readRecord(); err != nil || !d.stamped {
		return err
	}
	d.lastGeneration = d.record.Generation
	return d.checkStamped()
}

// lockMember keeps off a "member" that was moved here from under a running process.
func (d *Dir) lockMember() error {
	if !present(d.inner(stampName)) {
		return nil
	}
	held, err := d.lockDir(d.outer(memberName))
	if err == nil {
		d.partLocks = append(d.partLocks, held)
	}
	return err
}

func (d *Dir) lockDir(path string) (host.File, error) {
	f, err := host.OpenFile(d.files, path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("data directory %s does not exist, and so %w: check --data-dir", path, ErrNoData)
	}
	if err != nil {
		return nil, fmt.Errorf("open data directory: %w", err)
	}
	if err := syscall.Flock(int(f.OS().Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("data directory %s is %w: stop that process, or choose another --data-dir", path, ErrInUse)
		}
		return nil, fmt.Errorf("lock data directory %s: %w", path, err)
	}
	return f, nil
}

// unlock does not rely on Close, since a child that is being started holds a
// copy of the descriptor for a moment.
func (d *Dir) unlock() (err error) {
	for _, held := range append(d.partLocks, d.lock) {
		err = errors.Join(err, syscall.Flock(int(held.OS().Fd()), syscall.LOCK_UN), held.Close())
	}
	return err
}

// Check reports whether a process with these wants may use the directory.
func (d *Dir) Check(w Wants) error {
	s := d.Stamp()
	switch {
	case w.Newest.Less(s.Storage):
		return fmt.Errorf("data directory %[1]s is %[2]w: its storage version is %[3]s and this binary is release %[4]s. Nothing was changed. "+
			"Start release %[3]s again, run `rungctl downgrade %[5]s` (or `etcdctl downgrade enable %[5]s`), and replace the binary once the "+
			"storage version has fallen; or stop every member and run `rung migrate --data-dir %[1]s --target-version %[5]s` on each with the newer binary",
			d.top, ErrTooNew, s.Storage, w.Newest, release.Name(w.Newest))
	case s.Storage.Less(w.Oldest):
		return fmt.Errorf("data directory %[1]s is %[2]w: its storage version is %[3]s and this binary, release %[4]s, serves nothing below %[5]s. "+
			"Nothing was changed. First upgrade the cluster to %[6]s with a release that serves both, or stop every member and run "+
			"`rung migrate --data-dir %[1]s --target-version %[6]s` on each with that release",
			d.top, ErrTooOld, s.Storage, w.Newest, w.Oldest, release.Name(w.Oldest))
	case w.Consensus != "" && w.Consensus != s.Consensus:
		return fmt.Errorf("data directory %s %w: its consensus module is %s, not %s. Leave --consensus out; to change the module, "+
			"back the cluster up and restore every member with `rung snapshot restore --consensus %[4]s`",
			d.top, ErrEngine, s.Consensus, w.Consensus)
	case w.Backend != "" && w.Backend != s.Backend:
		return fmt.Errorf("data directory %s %w: its backend is %s, not %s. Leave --backend out, or convert the stopped member with "+
			"`rung migrate --data-dir %[1]s --backend %[4]s`", d.top, ErrEngine, s.Backend, w.Backend)
	}
	if target, linked := d.logLink(); linked && !exists(d.LogPath()) {
		return fmt.Errorf("data directory %s is %w: its log, %s, is missing. Mount that disk, or name its new place with --wal-dir. If the log is lost, %s",
			d.top, ErrDamaged, target, replaceAdvice)
	}
	if err := d.checkLogUser(d.LogPath()); err != nil {
		return err
	}
	for _, part := range []string{d.LogPath(), d.Live().Path()} {
		if !exists(part) {
			return d.damaged("%s is missing", filepath.Base(part))
		}
	}
	return nil
}

// CheckSettled refuses a directory whose offline migration was interrupted.
func (d *Dir) CheckSettled() error {
	if target, unfinished := d.Migrating(); unfinished {
		return fmt.Errorf("data directory %[1]s is %[2]w: repeat `rung migrate --data-dir %[1]s --target-version %[3]s` to finish it",
			d.top, ErrMigrating, release.Name(target))
	}
	return nil
}
