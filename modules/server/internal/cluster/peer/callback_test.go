package peer

import (
	"context"
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

func TestAMemberWithoutTLSIsCalledBack(t *testing.T) {
	moved, plain := startMember(t, hello(1)), startMember(t, hello(2))
	plain.cfg.Dial = func(context.Context, *url.URL) (net.Conn, error) { return nil, errNoTLS }
	defer moved.Transport(Raft).Serve(consensus.Handler{
		Call:   func(_ context.Context, from consensus.ID, _ []byte) ([]byte, error) { return []byte{byte(from)}, nil },
		Stream: func(from consensus.ID, stream io.ReadWriter) { _, _ = stream.Write([]byte{byte(from)}) },
	})()
	moved.SetMembers(map[consensus.ID][]string{2: {plain.url}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for plain.ConnectedFor(1) == 0 {
		check(t, wake.Sleep(ctx, time.Millisecond))
	}

	answer, err := plain.Transport(Raft).Call(ctx, 1, nil)
	check(t, err)
	stream, err := plain.Transport(Raft).Stream(ctx, 1)
	check(t, err)
	defer func() { _ = stream.Close() }()
	streamed, err := io.ReadAll(stream)
	check(t, err)
	if string(answer) != "\x02" || string(streamed) != "\x02" {
		t.Fatalf("the call is answered with %q and the stream with %q; each should name member 2", answer, streamed)
	}
}
