package datadir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
)

const (
	stampName        = "stamp"
	firstStampName   = "stamp.first"
	nextStampName    = "stamp.next"
	restoringName    = "restoring"
	historyName      = "history"
	logName          = "log"
	scratchName      = "scratch"
	generationPrefix = "state-"
	// nextSuffix names a small file until it is whole.
	nextSuffix = ".next"

	dirMode  = 0o700
	fileMode = 0o600
)

func generationName(n uint64) string { return generationPrefix + strconv.FormatUint(n, 10) }

func isGeneration(name string) bool {
	n, err := strconv.ParseUint(strings.TrimPrefix(name, generationPrefix), 10, 64)
	return err == nil && name == generationName(n)
}

// smallFiles are the member's files beside its stamp, log and state. A name in this list is
// kept at a start, moved with the layout, given to the owner and deleted with the data.
var smallFiles = []string{forcedName, historyName, identityName, leavingName, progressName}

// owned reports whether an entry is one of Rung's. The directory "member" is not, but holds such.
func owned(e fs.DirEntry) bool {
	switch name := e.Name(); {
	case name == memberName:
		return e.Type().IsRegular()
	case slices.Contains(smallFiles, strings.TrimSuffix(name, nextSuffix)):
		return e.Type().IsRegular()
	default:
		return holdsData(name) || name == nextMemberName || slices.Contains(logMoveNames, name)
	}
}

// holdsData reports whether a name in the directory is a sign of a member's data.
func holdsData(name string) bool {
	switch name {
	case stampName, firstStampName, nextStampName, restoringName, logName, scratchName:
		return true
	}
	return isGeneration(name)
}

// replaceFile durably replaces one of the smallFiles. The caller holds d.writing.
func (d *Dir) replaceFile(name string, content []byte) error {
	next := d.entry(name) + nextSuffix
	return inOrder(func() error { return d.writeSynced(next, content) }, d.keepOwner, d.renameDraft(next, d.entry(name)), d.sync)
}

// renameDraft leaves an empty file under the old name, which a copy of the running member
// may have listed.
func (d *Dir) renameDraft(draft, to string) func() error {
	return func() error {
		if err := os.Rename(draft, to); err != nil || filepath.Ext(draft) != nextSuffix {
			return err
		}
		if host.CreateEmpty(d.files, draft, fileMode) == nil {
			return d.giveToOwner([]string{draft})
		}
		return nil // the member does not need it
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func exists(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return err == nil
}

// makeAll durably makes path and its parents, and returns those that were
// missing, outermost first.
func (d *Dir) makeAll(path string) ([]string, error) {
	var missing []string
	for p := filepath.Clean(path); !exists(p) && p != filepath.Dir(p); p = filepath.Dir(p) {
		missing = append(missing, p)
	}
	slices.Reverse(missing)
	if err := os.MkdirAll(path, dirMode); err != nil {
		return nil, err
	}
	for _, p := range missing {
		if err := d.syncDirs(filepath.Dir(p)); err != nil {
			return nil, err
		}
	}
	return missing, nil
}

func (d *Dir) writeSynced(path string, content []byte) error {
	return host.WriteFile(d.files, path, content, fileMode)
}

func (d *Dir) syncDirs(paths ...string) error { return host.SyncDirs(d.files, paths...) }
