// Package host is all that a member takes from the machine that it runs on: its
// network, its files and its wall clock. The zero [Host] is the real machine.
//
// A simulator passes its own, so the code that it tests is the code that ships. Timers
// and elapsed time come from package time, which testing/synctest can make virtual.
package host

import (
	"context"
	"net"
	"time"
)

// Host is a machine. It may gain fields, so write its literals with field names.
type Host struct {
	// Network is the machine's own if it is nil.
	Network Network
	// Files are the machine's own if it is nil.
	Files Files
	// ClockOffset is added to every reading of the wall clock.
	ClockOffset time.Duration
}

// Network makes stream connections. Its methods take the arguments of [net.Listen] and
// [net.Dialer.DialContext], and return their errors.
type Network interface {
	Listen(network, address string) (net.Listener, error)
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

// Listen implements [Network].
func (h Host) Listen(network, address string) (net.Listener, error) {
	if h.Network == nil {
		return net.Listen(network, address)
	}
	return h.Network.Listen(network, address)
}

// Dial implements [Network].
func (h Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if h.Network == nil {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return h.Network.Dial(ctx, network, address)
}

// Now reads the wall clock. It is for a time that is stored, sent, or compared with one
// that was. Two readings are compared by the monotonic clock, as with [time.Now].
func (h Host) Now() time.Time { return time.Now().Add(h.ClockOffset) }
