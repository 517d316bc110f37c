// Package etcddirtest gives tests the data directories of real etcd, as record.sh recorded them.
package etcddirtest

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

//go:embed directories.zip
var archive []byte

// Series lists the releases of etcd and etcdutl that were recorded.
var Series = []string{"3.5", "3.6", "3.7"}

// Kind is what happened to a directory.
type Kind string

const (
	// Ran is a cluster of one that has stopped, with two keys at revision 4, a lease and a user.
	Ran Kind = "ran"
	// Alone is a founder that never met the other.
	Alone Kind = "alone"
	// Restored is the backup of [Ran], restored as the first of two members.
	Restored Kind = "restored"
	// RestoredSecond is the other of those members.
	RestoredSecond Kind = "restored-second"
	// Bumped is [Restored] with a bump of 1000 revisions.
	Bumped Kind = "bumped"
	// RestoredAndStarted is [Restored] once etcd has run on it, without a quorum.
	RestoredAndStarted Kind = "restored-and-started"
)

// Files returns a recorded data directory.
func Files(t testing.TB, series string, kind Kind) fs.FS {
	t.Helper()
	all, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(t, err)
	files, err := fs.Sub(all, series+"/"+string(kind))
	check(t, err)
	return files
}

// New returns the path of a copy of a recorded data directory.
func New(t testing.TB, series string, kind Kind) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	check(t, os.CopyFS(path, Files(t, series, kind)))
	return path
}

// MoveWAL takes the WAL out of a data directory, and returns the --wal-dir that it is then in.
func MoveWAL(t testing.TB, path string) string {
	t.Helper()
	walDir := filepath.Join(filepath.Dir(path), "wal")
	check(t, os.Rename(filepath.Join(path, "member", "wal"), walDir))
	return walDir
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
