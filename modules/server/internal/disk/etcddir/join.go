package etcddir

import (
	"errors"
	"os"
	"syscall"
)

// PrepareJoin makes the directory of a new member, since etcd makes no "member" through a link.
func (d Dir) PrepareJoin() error {
	if err := os.MkdirAll(d.Path, dirMode); err != nil {
		return err
	}
	return d.makeDir(d.inMember())
}

// UndoFailedJoin follows [Dir.PrepareJoin], once etcd has exited. An etcd that was not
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
