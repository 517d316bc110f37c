package etcdchild

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// The child's sockets, whose names are equally long. etcd takes a peer socket's name from the
// host of its URL, so it can only be in the working directory, and must look like HOST:PORT.
const (
	peerSocket  = "peer:0"
	httpSocket  = "http:0"
	plainSocket = "grpc:0"
	tlsSocket   = "cert:0"
)

// In the private directory.
const (
	runName  = "run"
	lockName = "lock"
)

// A runDir is the child's working directory, with its sockets and TLS files.
type runDir struct {
	path string
	// lock is shared with the child, so it is held until both processes have ended.
	lock *os.File
}

// listenerFlags name the files of the run directory.
var listenerFlags = []string{
	"--listen-peer-urls=unix://" + peerSocket,
	"--listen-client-urls=unix://" + plainSocket + ",unixs://" + tlsSocket,
	"--listen-client-http-urls=unix://" + httpSocket,
	"--client-cert-auth=true", "--trusted-ca-file=" + authorityFile, "--cert-file=" + certFile, "--key-file=" + keyFile,
}

// openRunDir waits, for at most patience, until the child of an earlier member has ended.
func openRunDir(ctx context.Context, private string, a *authority, patience time.Duration) (*runDir, error) {
	lock, err := os.OpenFile(filepath.Join(private, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	d := &runDir{lock: lock}
	if err = d.acquire(ctx, patience); err == nil {
		d.path, err = makeSocketDir(filepath.Join(private, runName))
	}
	if err == nil {
		err = a.writeFiles(d.path)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *runDir) acquire(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		if wake.Sleep(ctx, 10*time.Millisecond) != nil {
			// The process is only named, because its ID may belong to another container.
			pid, _ := os.ReadFile(d.lock.Name())
			return fmt.Errorf("another Rung, or the etcd that it started as process %.20s, still holds %s; stop that first", strings.TrimSpace(string(pid)), d.lock.Name())
		}
	}
}

// makeSocketDir makes path anew, or a temporary directory if path cannot hold sockets:
// it may be too long, or on a file system that has none.
func makeSocketDir(path string) (string, error) {
	if err := errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700)); err != nil {
		return "", err
	}
	unfit := trySocket(path)
	if unfit == nil {
		return path, nil
	}
	temporary, err := os.MkdirTemp("", "rung-etcd-")
	if err == nil {
		if err = trySocket(temporary); err == nil {
			return temporary, os.Remove(path)
		}
		err = errors.Join(err, os.Remove(temporary))
	}
	return "", fmt.Errorf("there is no place for etcd's sockets: %w, and %w; set TMPDIR to a writable directory with a short path", unfit, err)
}

func trySocket(dir string) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, peerSocket)})
	if err != nil {
		return err
	}
	return listener.Close()
}

// notePID is for the message of a later start, which does without if this fails.
func (d *runDir) notePID(pid int) {
	_ = os.WriteFile(d.lock.Name(), []byte(strconv.Itoa(pid)+"\n"), 0o600)
}

func (d *runDir) close() error { return errors.Join(os.RemoveAll(d.path), d.lock.Close()) }
