package metrics

import (
	"context"
	"log/slog"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
)

// maxLoggedKey cuts a key in the log.
const maxLoggedKey = 256

// knownAPIVersions keeps clients from making up labels.
var knownAPIVersions = [...]string{"3.0", "3.1", "3.2", "3.3", "3.4", "3.5", "3.6", "3.7", "unknown"}

// apiVersion returns the place in knownAPIVersions of the version that a client names.
func apiVersion(ctx context.Context) int {
	if named := metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataClientAPIVersionKey); len(named) > 0 {
		for i, known := range knownAPIVersions {
			if named[0] == known {
				return i
			}
		}
	}
	return len(knownAPIVersions) - 1
}

// warnOfSlowCall uses etcd's message and fields. It logs no value and no password.
func warnOfSlowCall(ctx context.Context, logger *slog.Logger, method string, took time.Duration, request, response proto.Message) {
	fields := []any{
		"time spent", took.String(), "response type", method,
		"request size", proto.Size(request), "response size", proto.Size(response),
	}
	if caller, ok := peer.FromContext(ctx); ok {
		fields = append(fields, "remote", caller.Addr.String())
	}
	if key := KeyOf(request); key != "" {
		fields = append(fields, "key", key)
	}
	logger.Warn("request stats", fields...)
}

// KeyOf returns the start of the key that a request is about, if there is one. That
// of a transaction is the first that it compares.
func KeyOf(request proto.Message) string {
	var key []byte
	switch r := request.(type) {
	case interface{ GetKey() []byte }:
		key = r.GetKey()
	case *pb.TxnRequest:
		if compares := r.GetCompare(); len(compares) > 0 {
			key = compares[0].GetKey()
		}
	}
	return string(key[:min(len(key), maxLoggedKey)])
}
