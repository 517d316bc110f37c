package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
)

// With --wal-dir the log is in WAL-DIR/log, and the data directory's "log" is a link
// to it. Every tool and every release follows the link without being told, and finds
// the log missing if its disk is.
const (
	// nextLogName is a link to a copy that is being made, and so may be overwritten.
	nextLogName = "log.next"
	// spareLogName is the log while "log" changes between a directory and a link, which
	// no one rename can do. Beside a "log" it is a leftover.
	spareLogName = "log.spare"
	// formerLogName is a link to the log that is being left, until that is deleted.
	formerLogName = "log.former"

	segmentExtension = ".seg"
)

var logMoveNames = []string{nextLogName, spareLogName, formerLogName}

// LogPath returns the existing directory of the Raft log.
func (d *Dir) LogPath() string {
	if d.foundLog != "" {
		return d.foundLog
	}
	if _, err := os.Lstat(d.entry(logName)); err != nil && exists(d.entry(spareLogName)) {
		return d.entry(spareLogName)
	}
	return d.lasting(logName)
}

// logIn returns the place of the log for a --wal-dir. It is empty for one that is the
// data directory or inside its "member", where etcd has its log by default.
func (d *Dir) logIn(walDir string) (string, error) {
	walDir, err := filepath.Abs(walDir)
	if err != nil {
		return "", err
	}
	// Files are compared and not names, as a link or a mount may give one several.
	_, linked := d.logLink()
	for dir, below := walDir, ""; dir != filepath.Dir(dir); dir, below = filepath.Dir(dir), filepath.Base(dir) {
		if SameFile(dir, d.top) && (below == "" || below == memberName || holdsData(below)) || !linked && SameFile(dir, d.entry(logName)) {
			return "", nil
		}
	}
	return filepath.Join(walDir, logName), nil
}

// FindLog looks in walDir, if that is not empty, for a log to which the link does not
// lead: its disk is mounted elsewhere, or it was moved or copied by hand. It changes nothing.
func (d *Dir) FindLog(walDir string) error {
	if err := d.findLog(walDir); err != nil {
		return err
	}
	return d.lockFoundLog()
}

func (d *Dir) findLog(walDir string) error {
	if _, linked := d.logLink(); !linked || walDir == "" || d.hasLog() {
		return nil
	}
	place, err := d.logIn(walDir)
	if err != nil || place == "" || !exists(place) || d.copyingTo(place) {
		return err
	}
	if err := d.checkLogUser(place); err != nil {
		return err
	}
	d.foundLog = place
	return nil
}

func (d *Dir) lockFoundLog() error {
	if d.foundLog == "" {
		return nil
	}
	return d.lockLog()
}

func (d *Dir) hasLog() bool { return exists(d.LogPath()) && d.checkLogUser(d.LogPath()) == nil }

func (d *Dir) logLink() (target string, linked bool) {
	target, err := os.Readlink(d.entry(logName))
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(d.entry(logName)), target)
	}
	return target, err == nil
}

func (d *Dir) copyingTo(place string) bool {
	target, _ := os.Readlink(d.entry(nextLogName))
	return target == place
}

// lockLog keeps off the log a copy of the data directory that cannot see its original,
// as in another container.
func (d *Dir) lockLog() error {
	if _, linked := d.logLink(); d.Empty() || !linked || !d.hasLog() {
		return nil
	}
	held, err := d.lockDir(d.LogPath())
	if errors.Is(err, ErrInUse) {
		return fmt.Errorf("the log to which %s leads is %w: this directory is a copy of a running member's", d.LogPath(), ErrInUse)
	}
	if err == nil {
		d.partLocks = append(d.partLocks, held)
	}
	return err
}

// CheckWALDir refuses a --wal-dir that holds a log other than this directory's.
func (d *Dir) CheckWALDir(walDir string) error {
	if walDir == "" {
		return nil
	}
	place, err := d.logIn(walDir)
	if err != nil || place == "" || !exists(place) || SameFile(place, d.LogPath()) {
		return err
	}
	if d.copyingTo(place) {
		return d.checkLogUser(place)
	}
	return d.otherLog(walDir, place)
}

func (d *Dir) otherLog(walDir, place string) error {
	return fmt.Errorf("--wal-dir %s is %w: it holds a log that data directory %s does not know. If the member's data is elsewhere, correct --data-dir; "+
		"if that data was set aside, move %s aside too; if it is gone for good, delete %[4]s", walDir, ErrNotEmpty, d.top, place)
}

// MoveLog puts the log, which must be closed, where a --wal-dir says, unless that is still
// etcd's. It is safe to kill: until the last rename, the log is whole where it was.
func (d *Dir) MoveLog(walDir string) (moved bool, err error) {
	if walDir == "" || d.BesideEtcd() {
		return false, nil
	}
	if err := d.CheckWALDir(walDir); err != nil {
		return false, err
	}
	place, err := d.logIn(walDir)
	former, linked := d.logLink()
	if err != nil || place == "" && !linked || place != "" && SameFile(place, d.entry(logName)) {
		return false, err
	}
	move := d.bringLogHome
	if place != "" {
		move = func() error { return d.linkLog(place) }
	}
	if note := d.entry(formerLogName); linked && d.foundLog == "" {
		if former, err = filepath.Abs(former); err == nil {
			err = inOrder(link(former, note), d.sync, move, func() error {
				failpoint.Reach("log-switched")
				return d.removeLog(former)
			}, remove(note))
		}
	} else {
		err = move()
	}
	if err != nil {
		return false, fmt.Errorf("move the log to --wal-dir %s: %w", walDir, err)
	}
	if d.foundLog == "" {
		err = d.lockLog()
	}
	d.foundLog = ""
	return true, errors.Join(err, d.keepOwner())
}

func (d *Dir) linkLog(place string) error {
	made, err := d.makeAll(filepath.Dir(place))
	if err != nil {
		return err
	}
	if d.foundLog != "" {
		// The new link is made in the scratch directory. Under nextLogName, it would mark the
		// only log as a copy that may be overwritten.
		relinked := filepath.Join(d.ScratchPath(), logName)
		return inOrder(link(place, relinked), rename(relinked, d.entry(logName)), d.sync)
	}
	next := d.entry(nextLogName)
	if d.copyingTo(place) {
		err = os.RemoveAll(place)
	} else {
		err = inOrder(remove(next), link(place, next), d.sync)
	}
	if err == nil {
		// This fails if another member has just taken the place.
		err = os.Mkdir(place, dirMode)
	}
	if err == nil {
		err = errors.Join(d.nameLogUser(place), d.copyLog(d.LogPath(), place), d.giveToOwner(append(made, place)))
	}
	if err != nil {
		return err
	}
	failpoint.Reach("log-copied")
	if _, linked := d.logLink(); !linked {
		if err := inOrder(rename(d.entry(logName), d.entry(spareLogName)), d.sync); err != nil {
			return err
		}
		failpoint.Reach("log-set-aside")
	}
	return inOrder(rename(next, d.entry(logName)), d.sync, remove(d.entry(spareLogName)))
}

func (d *Dir) bringLogHome() error {
	spare := d.entry(spareLogName)
	if err := os.Mkdir(spare, dirMode); err != nil {
		return err
	}
	if err := d.copyLog(d.LogPath(), spare); err != nil {
		return err
	}
	return inOrder(remove(d.entry(logName)), d.sync, rename(spare, d.entry(logName)), d.sync)
}

// settleLog undoes the last steps of a move that was interrupted, and deletes the copy
// that is not in use.
func (d *Dir) settleLog() error {
	spare := d.entry(spareLogName)
	if d.LogPath() == spare {
		if err := inOrder(rename(spare, d.entry(logName)), d.sync); err != nil {
			return err
		}
	}
	for _, name := range []string{nextLogName, formerLogName} {
		if place, notLink := os.Readlink(d.entry(name)); notLink == nil && d.isSpareCopy(place) {
			if err := inOrder(d.sync, func() error { return d.removeLog(place) }, remove(d.entry(name))); err != nil {
				return fmt.Errorf("delete the copy of the log that an interrupted move left: %w", err)
			}
		}
	}
	return nil
}

// isSpareCopy reports whether place holds nothing, or a log that only this directory has used and does not use now.
func (d *Dir) isSpareCopy(place string) bool {
	if SameFile(place, d.LogPath()) {
		return false
	}
	home, _ := os.ReadFile(filepath.Join(place, d.logUserName()))
	files, _ := logFiles(os.DirFS(place))
	return len(files) == 0 || SameFile(string(home), d.top)
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func remove(path string) func() error { return func() error { return os.RemoveAll(path) } }

func rename(from, to string) func() error { return func() error { return os.Rename(from, to) } }

func link(target, path string) func() error { return func() error { return os.Symlink(target, path) } }

// SameFile reports whether two paths lead to one file or directory, which exists.
func SameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// copyLog durably copies a log into a new directory.
func (d *Dir) copyLog(from, to string) error {
	segments, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, segment := range segments {
		if !segment.Type().IsRegular() || filepath.Ext(segment.Name()) != segmentExtension {
			continue
		}
		if err := d.copySynced(filepath.Join(from, segment.Name()), filepath.Join(to, segment.Name())); err != nil {
			return err
		}
	}
	return d.syncDirs(to, filepath.Dir(to))
}

func (d *Dir) copySynced(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // nothing was written
	f, err := host.OpenFile(d.files, to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, source); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// logFiles lists what is Rung's in a log's directory. An operator may have made the
// link, to a directory that holds more.
func logFiles(dir fs.FS) ([]string, error) {
	segments, errSegments := fs.Glob(dir, "*"+segmentExtension)
	users, errUsers := fs.Glob(dir, logUserPrefix+"*")
	drafts, errDrafts := fs.Glob(dir, "segment.new")
	return slices.Concat(drafts, segments, users), errors.Join(errSegments, errUsers, errDrafts)
}

// removeLog deletes a former log. Its directory stays if it holds more, or is a mount point.
// The deletion is synced, or a power cut could bring the log back once no link names it.
func (d *Dir) removeLog(dir string) error {
	names, err := logFiles(os.DirFS(dir))
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
	}
	_ = os.Remove(dir)
	for _, changed := range []string{dir, filepath.Dir(dir)} {
		if !exists(changed) {
			continue
		}
		// A --wal-dir that was refused for its permissions must not stop every later start.
		if errSync := d.syncDirs(changed); len(names) > 0 || !errors.Is(errSync, fs.ErrPermission) {
			err = errors.Join(err, errSync)
		}
		break
	}
	return err
}
