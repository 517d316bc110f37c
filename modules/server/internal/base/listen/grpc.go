package listen

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/core/host"
)

// DialOptions makes a gRPC client of another service connect through a host. The
// machine's own network needs none, and gRPC then honours HTTPS_PROXY, as in etcd.
func DialOptions(on host.Host) []grpc.DialOption {
	if on.Network == nil {
		return nil
	}
	return []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		if path, ok := strings.CutPrefix(address, "unix:"); ok {
			return on.Dial(ctx, "unix", strings.TrimPrefix(path, "//"))
		}
		return on.Dial(ctx, "tcp", address)
	})}
}
