// Command rungctl shows and steers the version of a running Rung cluster. It
// takes etcdctl's connection flags; etcdctl stays the tool for keys.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	err := newRoot().ExecuteContext(ctx)
	stop()
	if err != nil {
		lines := strings.Split(explain(err), "\n")
		for i := range lines {
			lines[i] = display.Printable(lines[i])
		}
		fmt.Fprintln(os.Stderr, "Error:", strings.Join(lines, "\n"))
		os.Exit(1)
	}
}

// explain gives an error without gRPC's framing, and with a hint if one helps.
func explain(err error) string {
	s, ok := status.FromError(err)
	if !ok {
		return err.Error()
	}
	if strings.HasSuffix(s.Message(), rpctypes.ErrUserEmpty.Error()) {
		return s.Message() + " (authentication is on; give a --user)"
	}
	switch s.Code() {
	case codes.Unimplemented:
		return s.Message() + " (is this a Rung cluster? Name a node that runs Rung; only `rungctl move abandon` takes etcd in --endpoints)"
	case codes.PermissionDenied:
		return s.Message() + " (this needs a --user with the root role)"
	case codes.Unavailable, codes.DeadlineExceeded:
		return s.Message() + " (check --endpoints, the TLS flags and `rungctl status`)"
	default:
		return s.Message()
	}
}
