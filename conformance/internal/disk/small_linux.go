package disk

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Small is a file system in memory whose size can be changed. Unlike a [Disk] it also reports
// its free space truly. Only the processes that it is attached to see it.
type Small struct {
	dir       string
	namespace *os.File
}

// NewSmall mounts one of some bytes on dir, in a mount namespace of its own. Without the
// privilege for that, the error is [os.ErrPermission]. The caller must Close it.
func NewSmall(dir string, size int64) (*Small, error) {
	s := &Small{dir: dir}
	return s, onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return os.NewSyscallError("mount", err)
		}
		if err := s.mount(0, size); err != nil {
			return err
		}
		s.namespace, err = os.Open("/proc/thread-self/ns/mnt")
		return err
	})
}

func (s *Small) mount(flags uintptr, size int64) error {
	return os.NewSyscallError("mount", unix.Mount("tmpfs", s.dir, "tmpfs", flags, fmt.Sprint("mode=0700,size=", size)))
}

// Attach is as [Disk.Attach].
func (s *Small) Attach() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("setns", unix.Setns(int(s.namespace.Fd()), unix.CLONE_NEWNS))
}

// Leave changes the size so that just some bytes are free.
func (s *Small) Leave(free int64) error {
	return onOwnThread(func() error {
		if err := s.Attach(); err != nil {
			return err
		}
		var use unix.Statfs_t
		if err := unix.Statfs(s.dir, &use); err != nil {
			return os.NewSyscallError("statfs", err)
		}
		return s.mount(unix.MS_REMOUNT, int64(use.Blocks-use.Bfree)*use.Bsize+free)
	})
}

// Close frees the memory once the attached processes have ended.
func (s *Small) Close() error { return s.namespace.Close() }

// onOwnThread runs work on a thread that ends with it, and so may change the thread's state.
func onOwnThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- work()
			return
		}
		// The main thread never ends. While it is held here, another takes the work.
		defer runtime.UnlockOSThread()
		done <- onOwnThread(work)
	}()
	return <-done
}
