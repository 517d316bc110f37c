package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	stampName        = "stamp"
	firstStampName   = "stamp.first"
	nextStampName    = "stamp.next"
	restoringName    = "restoring"
	historyName      = "history"
	nextHistoryName  = "history.next"
	logName          = "log"
	scratchName      = "scratch"
	generationPrefix = "state-"

	dirMode  = 0o700
	fileMode = 0o600
)

func generationName(n uint64) string { return generationPrefix + strconv.FormatUint(n, 10) }

// owned reports whether an entry of the directory is one of Rung's.
func owned(e fs.DirEntry) bool {
	switch e.Name() {
	case etcdName, forcedName, historyName, nextHistoryName, progressName:
		return e.Type().IsRegular()
	}
	return holdsData(e.Name())
}

// holdsData reports whether a name in the directory is a sign of a member's data.
func holdsData(name string) bool {
	switch name {
	case stampName, firstStampName, nextStampName, restoringName, logName, scratchName:
		return true
	}
	n, err := strconv.ParseUint(strings.TrimPrefix(name, generationPrefix), 10, 64)
	return err == nil && name == generationName(n)
}

func exists(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return err == nil
}

// makeAll durably makes path and its parents, and returns those that were
// missing, outermost first.
func makeAll(path string) ([]string, error) {
	var missing []string
	for p := filepath.Clean(path); !exists(p) && p != filepath.Dir(p); p = filepath.Dir(p) {
		missing = append(missing, p)
	}
	slices.Reverse(missing)
	if err := os.MkdirAll(path, dirMode); err != nil {
		return nil, err
	}
	for _, p := range missing {
		if err := syncDirs(filepath.Dir(p)); err != nil {
			return nil, err
		}
	}
	return missing, nil
}

// writeSynced follows no link, with which the directory's owner could make root
// overwrite any file.
func writeSynced(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, fileMode)
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func syncDirs(paths ...string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
