package consensus

import (
	"context"
	"errors"
	"io"
)

// MaxMessageSize bounds a message, a request and a reply.
const MaxMessageSize = 128 << 20

// ErrUnreachable means that there is no connection to a member, or that it
// broke. A request may or may not have arrived.
var ErrUnreachable = errors.New("consensus: member is unreachable")

// Transport carries bytes between members. The host finds their addresses,
// authenticates them and reconnects. It is safe for concurrent use, and takes
// ownership of the slices that it is given.
type Transport interface {
	// Send queues a message without blocking, and reports false if it was
	// dropped at once. Messages to one member may be lost but are not
	// reordered on a connection. Connections are replaced, so a node must
	// tolerate a late message.
	Send(to ID, message []byte) bool

	// Call sends a request and waits for the reply. It fails quickly with
	// ErrUnreachable while the member is down. A handler's error arrives as
	// text only.
	Call(ctx context.Context, to ID, request []byte) ([]byte, error)

	// Stream opens a connection of its own for bulk data. Closing it
	// interrupts reads and writes at both ends, and so does a long stall.
	Stream(ctx context.Context, to ID) (io.ReadWriteCloser, error)

	// Serve directs incoming traffic to h until stop is called, which cancels
	// the calls, closes the streams and waits for h to return. Traffic
	// without a handler is dropped or refused.
	Serve(h Handler) (stop func())
}

// Handler receives traffic and owns the slices that it is given. A nil
// function refuses its kind.
type Handler struct {
	// Message runs on the connection's goroutine, in order. It must not block.
	Message func(from ID, message []byte)

	// Call runs on a goroutine of its own.
	Call func(ctx context.Context, from ID, request []byte) ([]byte, error)

	// Stream runs on a goroutine of its own; the stream is closed when it
	// returns.
	Stream func(from ID, stream io.ReadWriter)
}
