package clientport

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

func TestAConnectionBeyondTheLimitIsClosedUntilAnotherLeaves(t *testing.T) {
	room := limit.New("connections", 1)
	p := must(Listen(Options{URLs: []url.URL{plainURL}, Handler: http.NotFoundHandler(), Connections: room, Logger: quiet}))
	defer func() { _ = p.Drain(t.Context()) }()
	dial := func() net.Conn { return must(net.Dial("tcp", addrs(p)[0].String())) }
	isAnswered := func(c net.Conn) bool {
		defer func() { _ = c.Close() }()
		_, _ = fmt.Fprint(c, "GET / HTTP/1.0\r\n\r\n")
		answer, _ := io.ReadAll(c)
		return len(answer) > 0
	}

	for range 2 {
		first := dial()
		eventually(t, "the first connection is counted", func() bool { return room.Used() == 1 })
		if isAnswered(dial()) || !isAnswered(first) {
			t.Fatal("the first connection must be answered, and the second not")
		}
		eventually(t, "its room is free", func() bool { return room.Used() == 0 })
	}
}
