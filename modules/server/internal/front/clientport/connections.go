package clientport

import (
	"net"
	"sync"
	"syscall"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const (
	maxConnections = 65536
	// reservedFiles are kept for the log, the backend and the other members. A member
	// that cannot open its next log file has to stop.
	reservedFiles = 2048
)

// NewConnectionLimit returns a limit for [Options.Connections] that leaves the
// process file descriptors of its own.
func NewConnectionLimit() *limit.Limit {
	files := syscall.Rlimit{Cur: maxConnections + reservedFiles}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // It fails only for an unknown resource.
	return limit.New("connections", int64(min(files.Cur-min(files.Cur/2, reservedFiles), maxConnections)))
}

// limitedListener hangs up on the connections for which there is no room.
type limitedListener struct {
	net.Listener
	room *limit.Limit
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.room.Take(1) {
			return &countedConn{&replayed{Conn: raw}, sync.OnceFunc(func() { l.room.Release(1) })}, nil
		}
		_ = raw.Close()
	}
}

// countedConn gives its room back when it is closed.
type countedConn struct {
	*replayed // which passes on CloseWrite
	release   func()
}

func (c *countedConn) Close() error {
	defer c.release()
	return c.replayed.Close()
}
