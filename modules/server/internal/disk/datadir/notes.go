package datadir

import (
	"errors"
	"io/fs"
	"os"
)

// leavingName is an empty file that says that the member is removed, and that the only
// other voter has yet to confirm it.
const leavingName = "leaving"

// Leaving reports what [Dir.SetLeaving] has recorded.
func (d *Dir) Leaving() bool { return d.hasNote(leavingName) }

// SetLeaving records whether a removed member is still needed.
func (d *Dir) SetLeaving(leaving bool) error { return d.setNote(leavingName, leaving) }

func (d *Dir) hasNote(name string) bool {
	_, err := os.Lstat(d.entry(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// setNote durably makes or removes an empty file.
func (d *Dir) setNote(name string, wanted bool) (err error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	switch {
	case wanted == d.hasNote(name):
		return nil
	case wanted:
		err = d.writeSynced(d.entry(name), nil)
	default:
		err = os.Remove(d.entry(name))
	}
	return errors.Join(err, d.sync())
}
