package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

// bodyTimeout bounds the upload of a body that is read before the call starts.
const bodyTimeout = time.Minute

// maxBodyBytes bounds the bodies that are in memory, all together.
const maxBodyBytes = 512 << 20

// takesStream holds the routes whose clients may go on sending while they read.
var takesStream = map[string]bool{"/v3/watch": true, "/v3/lease/keepalive": true}

// requestBody is what the generated stubs read. On a stream they do so from a
// goroutine that may outlive the handler, which net/http forbids; release ends
// that.
type requestBody struct {
	limit int64                   // on each message
	fail  context.CancelCauseFunc // ends the call with a status error
	// interrupt unblocks a Read. It is nil if the body is in memory.
	interrupt func()
	// held is the room that a body in memory takes, or nil.
	held *heldBytes
	// whole is a body in memory, until its decoder has begun.
	whole []byte

	mu     sync.Mutex
	source io.Reader
	ended  bool
}

// openBody reads the whole body, except for a stream of unknown length, which it
// leaves to be read while the response is written.
func openBody(w http.ResponseWriter, r *http.Request, maxBytes int64, room *limit.Limit, fail context.CancelCauseFunc) (*requestBody, error) {
	control := http.NewResponseController(w)
	if r.ContentLength < 0 && takesStream[r.URL.Path] {
		// The call may end in the middle of the body, and the rest must not be
		// taken for another request.
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		_ = control.EnableFullDuplex() // fails only where it is not needed
		interrupt := func() { _ = control.SetReadDeadline(time.Now()) }
		return &requestBody{limit: maxBytes, fail: fail, source: r.Body, interrupt: interrupt}, nil
	}

	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	held := &heldBytes{source: http.MaxBytesReader(w, r.Body, maxBytes), room: room}
	whole, err := io.ReadAll(held)
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		return &requestBody{limit: maxBytes, fail: fail, source: bytes.NewReader(whole), held: held, whole: whole}, nil
	}
	held.release()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) {
		return nil, err
	}
	return nil, status.Errorf(codes.InvalidArgument, "cannot read the request: %v", err)
}

// heldBytes takes room for a body as it arrives. The start of each body is always
// let in, so that large requests cannot shut out a renewal.
type heldBytes struct {
	source io.Reader
	room   *limit.Limit
	size   int
}

func (h *heldBytes) Read(p []byte) (int, error) {
	const smallBody = 4 << 10
	n, err := h.source.Read(p)
	if h.size+n <= smallBody {
		h.room.Force(n)
	} else if !h.room.Take(n) {
		return 0, rpctypes.ErrGRPCRequestTooManyRequests
	}
	h.size += n
	return n, err
}

func (h *heldBytes) release() { h.room.Release(h.size) }

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return 0, io.EOF
	}
	return b.source.Read(p)
}

func (b *requestBody) Close() error { return nil }

func (b *requestBody) release() {
	if b.held != nil {
		b.held.release()
	}
	if b.interrupt != nil {
		b.interrupt()
	}
	b.end()
}

// end makes every further Read find nothing.
func (b *requestBody) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
}
