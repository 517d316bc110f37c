package etcddir

import (
	"errors"
	"os"
	"syscall"
)

// UndoFailedJoin is for a directory that had no data, once etcd has exited. An etcd that was not
// admitted leaves an empty database and no WAL, which [Dir.Find] would refuse.
func (d Dir) UndoFailedJoin() error {
	switch _, _, err := d.Find(); {
	case errors.Is(err, ErrNoWAL):
		return errors.Join(os.RemoveAll(d.inMember()), d.RemovePrivate())
	case syscall.Rmdir(d.inMember()) == nil:
		return d.RemovePrivate()
	}
	return nil
}
