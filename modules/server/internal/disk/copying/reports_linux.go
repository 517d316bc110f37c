package copying

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// reports is an inotify instance. Reads and writes are not asked for, so they cost nothing.
// It is nil if the user has all the instances that the kernel allows.
type reports struct {
	fd     int
	buffer [16 << 10]byte
}

func openReports() *reports {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &reports{fd: fd}
}

// add returns the number of the watch, or one that no report has.
func (r *reports) add(dir string) int {
	if r != nil {
		if watch, err := unix.InotifyAddWatch(r.fd, dir, unix.IN_OPEN|unix.IN_CLOSE); err == nil {
			return watch
		}
	}
	return 0
}

func (r *reports) remove(watch int) {
	if r != nil {
		_, _ = unix.InotifyRmWatch(r.fd, uint32(watch)) // it may have gone with its directory
	}
}

func (r *reports) close() {
	if r != nil {
		_ = unix.Close(r.fd) // it was only read
	}
}

// all yields the reports that are queued, without waiting for more.
func (r *reports) all(yield func(report) bool) {
	for r != nil {
		n, err := unix.Read(r.fd, r.buffer[:])
		if err != nil {
			return
		}
		for rest := r.buffer[:n]; len(rest) > 0; {
			order := binary.NativeEndian
			mask, end := order.Uint32(rest[4:]), unix.SizeofInotifyEvent+order.Uint32(rest[12:])
			next := report{watch: int(int32(order.Uint32(rest))), event: closed, name: unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])}
			switch rest = rest[end:]; {
			case mask&unix.IN_Q_OVERFLOW != 0:
				next.event = lost
			case mask&unix.IN_OPEN != 0 && mask&unix.IN_ISDIR != 0:
				next.event = listed
			case mask&unix.IN_OPEN != 0:
				next.event = opened
			}
			if !yield(next) {
				return
			}
		}
	}
}
