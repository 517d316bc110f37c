package peer

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
)

const (
	// linkStall is the silence after which a link is given up. Pings keep a
	// healthy one well inside it.
	linkStall    = 5 * time.Second
	pingInterval = time.Second
	// streamStall allows for a receiver that syncs a large snapshot.
	streamStall = 2 * time.Minute
	// farewell is how long a closing link may take to send its backlog.
	farewell = 100 * time.Millisecond

	readBufferSize = 256 << 10
	// writeChunk is the most that must get through within one stall period.
	writeChunk = 256 << 10
)

// wire is an upgraded connection on which a stalled read or write fails.
type wire struct {
	conn net.Conn
	// early holds what was read together with the handshake.
	early *bufio.Reader
	stall time.Duration

	sent, received Counter
	// direct is nil under TLS.
	direct host.TryWriter
}

// newWire takes over a connection with a member, once the handshake is done.
func (n *Network) newWire(with consensus.ID, conn net.Conn, early *bufio.Reader) *wire {
	w := &wire{conn: conn, early: early, stall: linkStall, direct: host.TryWriterOf(conn)}
	w.sent, w.received = n.cfg.Traffic(with)
	return w
}

func (w *wire) Read(p []byte) (n int, err error) {
	defer func() { w.received.Add(float64(n)) }()
	if w.early.Buffered() > 0 {
		return w.early.Read(p)
	}
	if err := w.conn.SetReadDeadline(time.Now().Add(w.stall)); err != nil {
		return 0, err
	}
	return w.conn.Read(p)
}

func (w *wire) Write(p []byte) (written int, err error) {
	for written < len(p) {
		if err := w.conn.SetWriteDeadline(time.Now().Add(w.stall)); err != nil {
			return written, err
		}
		n, err := w.conn.Write(p[written:min(len(p), written+writeChunk)])
		written += n
		w.sent.Add(float64(n))
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// writeNow leaves a full socket, a failure and TLS to Write.
func (w *wire) writeNow(p []byte) int {
	if w.direct == nil {
		return 0
	}
	n := w.direct.TryWrite(p)
	w.sent.Add(float64(n))
	return n
}

func (w *wire) Close() error { return w.conn.Close() }

// exchange writes out's frames and passes incoming ones to receive, until the
// connection fails or ctx ends. It closes the connection.
func exchange(ctx context.Context, conn io.ReadWriteCloser, out *outbox, receive func(frame)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	written := make(chan struct{})
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() {
		cancel(out.drain(ctx, conn))
		close(written)
	})
	tasks.Go(func() {
		<-ctx.Done()
		select {
		case <-written:
		case <-time.After(farewell):
		}
		_ = conn.Close()
	})

	frames := frameReader{from: bufio.NewReaderSize(conn, readBufferSize)}
	for {
		f, err := frames.next()
		if err != nil {
			cancel(err)
			return context.Cause(ctx)
		}
		receive(f)
	}
}
