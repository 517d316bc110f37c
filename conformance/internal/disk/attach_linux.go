package disk

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported reports whether Attach works on this system.
func Supported() bool {
	actions, _ := os.ReadFile("/proc/sys/kernel/seccomp/actions_avail")
	return strings.Contains(string(actions), "user_notif") && (runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64")
}

// Attach puts the disk under every process that the calling thread starts. That
// cannot be undone, so the goroutine must be locked to its thread and must end
// without unlocking it.
func (d *Disk) Attach() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("attaching a simulated disk: %w", err)
	}
	code := filter(d.calls)
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("attaching a simulated disk: seccomp: %w", errno)
	}
	d.listeners.Go(func() {
		if err := errors.Join(d.listen(listener(fd)), unix.Close(int(fd))); err != nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.failure = errors.Join(d.failure, err)
		}
	})
	return nil
}

// filter selects the calls that are handed over.
func filter(calls Calls) []unix.SockFilter {
	const (
		numberOffset, countOffset = 0, 32 // in struct seccomp_data
		// wakeUpSize is what the Go runtime writes and reads to wake its poller. The
		// attached thread may do that while the listener cannot run.
		wakeUpSize = 8
	)
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: skip}
	}
	notify := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}

	code := []unix.SockFilter{load(numberOffset), skipUnless(unix.SYS_FSYNC, 1), notify, skipUnless(unix.SYS_FDATASYNC, 1), notify}
	if calls == SyncsWritesAndReads {
		code = append(code, skipUnless(unix.SYS_PREAD64, 1), notify,
			skipUnless(unix.SYS_READ, 4), load(countOffset), skipUnless(wakeUpSize, 1), allow, notify)
	}
	if calls >= SyncsAndWrites {
		code = append(code,
			skipUnless(unix.SYS_PWRITE64, 1), notify, skipUnless(unix.SYS_FALLOCATE, 1), notify,
			skipUnless(unix.SYS_WRITE, 4), load(countOffset), skipUnless(wakeUpSize, 1), allow, notify)
	}
	return append(code, allow)
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id        uint64
	thread, _ uint32
	number    int32
	_         uint32
	_         uint64
	arguments [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// listener is the descriptor on which calls arrive.
type listener uintptr

func (l listener) control(request uintptr, argument unsafe.Pointer) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(argument)); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return os.NewSyscallError("seccomp notification", errno)
		}
	}
}

// listen answers calls until their last source has ended or the disk is closed.
func (d *Disk) listen(l listener) error {
	const pollMilliseconds = 100
	for {
		events := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
		if _, err := unix.Poll(events, pollMilliseconds); err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		select {
		case <-d.closed:
			return nil
		default:
		}
		switch got := events[0].Revents; {
		case got&unix.POLLIN != 0:
			// ENOENT means that a signal has taken the caller away.
			if err := d.answer(l); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		case got&unix.POLLHUP != 0:
			return nil
		}
	}
}

func (d *Disk) answer(l listener) error {
	var n notification
	if err := l.control(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)); err != nil {
		return err
	}
	kind := Write
	switch n.number {
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		kind = Sync
	case unix.SYS_READ, unix.SYS_PREAD64:
		kind = Read
	}
	result, answered := d.serve(call{
		kind:    kind,
		file:    fmt.Sprintf("/proc/%d/fd/%d", n.thread, n.arguments[0]),
		waiting: func() bool { return l.control(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id)) == nil },
	})
	reply := response{id: n.id, errno: -int32(result)}
	if !answered {
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	return l.control(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
}
