package peer

import (
	"context"
	"log/slog"
	"net/http"
	"time"
)

// AwaitCaller serves a port for a time, closes it, and returns the first member
// that tried to connect, or nil. A member that is down is dialled several times
// a second, so this shows whether a running cluster has a member at this address.
func AwaitCaller(ctx context.Context, port *Port, wait time.Duration, logger *slog.Logger) (*Hello, error) {
	callers := make(chan *Hello, 1)
	port.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if caller, err := parseHello(r.Header.Get(helloHeader)); err == nil {
			select {
			case callers <- &caller:
			default:
			}
		}
		http.Error(w, "the member has no data", http.StatusServiceUnavailable)
	}), logger)

	var caller *Hello
	select {
	case caller = <-callers:
	case <-time.After(wait):
	case <-ctx.Done():
	}
	if err := port.Close(); err != nil {
		return nil, err
	}
	return caller, ctx.Err()
}
