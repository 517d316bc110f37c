package datadir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A log outside its data directory holds a file that is named after the member, and has
// the path of that directory. The link alone proves nothing, because disks get mixed up
// and a copy of a data directory has the same link. A log without the file is accepted,
// since some released builds do not write it.
const logUserPrefix = "member-"

func (d *Dir) logUserName() string { return logUserPrefix + d.Stamp().MemberID.String() }

// nameLogUser records in a log that this directory uses it.
func (d *Dir) nameLogUser(log string) error {
	home, err := filepath.Abs(d.top)
	if err != nil {
		return err
	}
	file := filepath.Join(log, d.logUserName())
	if named, _ := os.ReadFile(file); string(named) == home {
		return nil
	}
	if err := d.writeSynced(file, []byte(home)); err != nil {
		return fmt.Errorf("name the member in its log: %w", err)
	}
	return d.syncDirs(log)
}

// checkLogUser refuses a log of another member, or one that another directory uses.
func (d *Dir) checkLogUser(log string) error {
	names, _ := fs.Glob(os.DirFS(log), logUserPrefix+"*") // only a bad pattern is an error
	for _, name := range names {
		named, _ := os.ReadFile(filepath.Join(log, name)) // the path is only there to find a copy
		switch home := string(named); {
		case name != d.logUserName():
			return fmt.Errorf("the log in %s is %w: it belongs to member %s, and data directory %s to member %s. Check --wal-dir, and which disk is mounted there",
				log, ErrOtherLog, strings.TrimPrefix(name, logUserPrefix), d.top, d.Stamp().MemberID)
		case filepath.IsAbs(home) && !SameFile(home, d.top) && SameFile((&Dir{top: home}).entry(logName), log):
			return fmt.Errorf("the log in %[1]s is %[2]w: %[3]q uses it, and data directory %[4]s is a copy of that. Copy the log too, and name its place "+
				"with --wal-dir; or, if the copy is to replace it, rename %[3]q", log, ErrOtherLog, home, d.top)
		}
	}
	return nil
}
