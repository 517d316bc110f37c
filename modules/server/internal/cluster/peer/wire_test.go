package peer

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

type tally struct{ atomic.Int64 }

func (t *tally) Add(bytes float64) { t.Int64.Add(int64(bytes)) }

// traffic counts the bytes exchanged with each of a test's members.
type traffic [4]struct{ sent, received tally }

func (t *traffic) with(id consensus.ID) (sent, received Counter) { return &t[id].sent, &t[id].received }

// wires returns the ends of a connection between members 1 and 2.
func wires(t *testing.T) (to2, to1 *wire, counted *traffic) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	counted = new(traffic)
	n := &Network{cfg: Config{Traffic: counted.with}}
	wrap := func(with consensus.ID, conn net.Conn, err error) *wire {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return n.newWire(with, conn, bufio.NewReader(conn))
	}
	conn, err := net.Dial("tcp", listener.Addr().String())
	to2 = wrap(2, conn, err)
	conn, err = listener.Accept()
	return to2, wrap(1, conn, err), counted
}

func TestWriteNowIgnoresAnOldDeadlineAndNeverWaits(t *testing.T) {
	near, far, counted := wires(t)
	if err := near.conn.SetWriteDeadline(time.Now().Add(-time.Second)); err != nil {
		t.Fatal(err)
	}
	chunk, total := make([]byte, directLimit), int64(0)
	for n := near.writeNow(chunk); n > 0; n = near.writeNow(chunk) {
		if total += int64(n); total > 1<<30 {
			t.Fatal("a socket that nobody reads never filled")
		}
	}
	if total == 0 || counted[2].sent.Load() != total {
		t.Fatalf("wrote %d bytes and counted %d", total, counted[2].sent.Load())
	}
	if _, err := io.CopyN(io.Discard, far, total); err != nil || counted[1].received.Load() != total {
		t.Fatalf("counted %d of %d bytes received, %v", counted[1].received.Load(), total, err)
	}
	_ = near.Close()
	if n := near.writeNow(chunk); n != 0 {
		t.Fatalf("a closed connection took %d bytes", n)
	}
}

func TestASmallFrameAllocatesNothing(t *testing.T) {
	near, far, _ := wires(t)
	out, f := newOutbox(), frame{kind: kindMessage, payload: []byte("abc")}
	out.idle = near
	arrived := make([]byte, frameHeaderSize+len(f.payload))
	allocations := testing.AllocsPerRun(100, func() {
		out.put(f)
		if _, err := io.ReadFull(far, arrived); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// The socket of a peer that has gone silent still takes every direct write.
func TestASilentPeerEndsTheExchange(t *testing.T) {
	near, _, _ := wires(t)
	near.stall = 20 * time.Millisecond
	out := newOutbox()
	out.put(frame{kind: kindPing})
	if err := exchange(t.Context(), near, out, func(frame) {}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestTrafficIsCountedAtBothEnds(t *testing.T) {
	a, b, stop := pair(t, consensus.Handler{Stream: func(_ consensus.ID, s io.ReadWriter) {
		_, _ = io.CopyN(io.Discard, s, 1<<20)
		_, _ = s.Write(make([]byte, 2<<20))
	}})
	stream, err := a.Transport(Raft).Stream(t.Context(), 2)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stream.Close() }()
	if _, err := stream.Write(make([]byte, 1<<20)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, stream); err != nil {
		t.Fatal(err)
	}
	stop()
	// Pings add a few bytes.
	for name, c := range map[string]struct {
		*tally
		mebibytes int64
	}{
		"sent by 1": {&a.traffic[2].sent, 1}, "received by 2": {&b.traffic[1].received, 1},
		"sent by 2": {&b.traffic[1].sent, 2}, "received by 1": {&a.traffic[2].received, 2},
	} {
		if c.Load()>>20 != c.mebibytes {
			t.Errorf("%d bytes were %s, want %d MiB", c.Load(), name, c.mebibytes)
		}
	}
}
