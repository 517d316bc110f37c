package config

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// chooseDataDir lets a unit file say where the data is, and a configuration file the
// rest. etcd ignores the unit, so an operator may mean either place: the member
// never starts empty in one while the other holds data.
func (l *loader) chooseDataDir() {
	inFile, outside := l.DataDir, l.outsideDataDir
	l.DataDir = cmp.Or(inFile, l.Name+".rung")
	l.DefaultDataDir = inFile == "" && outside.text == ""
	// With --follow, etcd's directory is that of the source, which still runs on it.
	if etcds := l.Name + ".etcd"; inFile == "" && l.has(release.InPlace) && len(l.Follow.URLs) == 0 && datadir.HoldsData(etcds) && !holdsData(l.DataDir) {
		l.DataDir, l.DefaultDataDir = etcds, false
	}
	if outside.text == "" || datadir.SameFile(l.DataDir, outside.text) {
		return
	}
	switch here, there := holdsData(l.DataDir), holdsData(outside.text); {
	case inFile == "" && !here:
		l.DataDir, l.inEffect[outside.setting] = outside.text, outside
	case inFile == "" && there:
		l.fail("both %s, which %s names, and %s hold a member's data; set data-dir in the configuration file to the one that you mean",
			outside.text, outside.origin, l.DataDir)
	case there && !here:
		l.fail("%s names %s, which holds a member's data, but the configuration file names %s, which holds none; make them equal, or remove one",
			outside.origin, outside.text, inFile)
	default:
		l.warn("%s is ignored, because the configuration file puts the data in %s", outside.origin, l.DataDir)
	}
}

// holdsData reports whether dir is a data directory. A file "member" alone counts too,
// because a start refuses such a directory.
func holdsData(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, "member"))
	return err == nil || datadir.HoldsData(dir)
}
