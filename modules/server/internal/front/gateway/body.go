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
)

// bodyTimeout bounds the upload of a body that is read before the call starts.
const bodyTimeout = time.Minute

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

	mu       sync.Mutex
	source   io.Reader
	released bool
}

// openBody reads the whole body, except for a stream of unknown length, which it
// leaves to be read while the response is written.
func openBody(w http.ResponseWriter, r *http.Request, limit int64, fail context.CancelCauseFunc) (*requestBody, error) {
	control := http.NewResponseController(w)
	if r.ContentLength < 0 && takesStream[r.URL.Path] {
		// The call may end in the middle of the body, and the rest must not be
		// taken for another request.
		w.Header().Set("Connection", "close")
		_ = control.EnableFullDuplex() // fails only where it is not needed
		interrupt := func() { _ = control.SetReadDeadline(time.Now()) }
		return &requestBody{limit: limit, fail: fail, source: r.Body, interrupt: interrupt}, nil
	}

	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	whole, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "cannot read the request: %v", err)
	}
	_ = control.SetReadDeadline(time.Time{})
	return &requestBody{limit: limit, fail: fail, source: bytes.NewReader(whole)}, nil
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.released {
		return 0, io.EOF
	}
	return b.source.Read(p)
}

func (b *requestBody) Close() error { return nil }

func (b *requestBody) release() {
	if b.interrupt != nil {
		b.interrupt()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.released = true
}
