package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/history/historytest"
)

func hello(id consensus.ID) Hello {
	return Hello{Cluster: 7, Member: id, Consensus: "raft", Range: version.Range{Oldest: version.MustParse("3.4.0"), Newest: version.MustParse("3.6.0")}}
}

type testMember struct {
	*Network
	url      string
	shuns    atomic.Uint64
	traffic  traffic
	expelled wake.Signal
}

func startMember(t *testing.T, self Hello) *testMember {
	t.Helper()
	server := httptest.NewUnstartedServer(nil)
	m := &testMember{url: "http://" + server.Listener.Addr().String(), expelled: wake.NewSignal()}
	self.URLs = []string{m.url}
	m.Network = New(Config{
		Self: self, History: historytest.Found(t, self.Member).Checker,
		Dial: func(ctx context.Context, to *url.URL) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", to.Host)
		},
		Removed:     func(id consensus.ID) bool { return uint64(id) == m.shuns.Load() },
		OnRemoved:   func() { m.expelled.Raise() },
		OnRoundTrip: func(consensus.ID, time.Duration) {},
		OnDropped:   func(consensus.ID) {},
		Traffic:     m.traffic.with,
		Logger:      slog.New(slog.DiscardHandler),
	})
	server.Config.Handler = m.Network
	server.Start()
	t.Cleanup(func() { m.Close(); server.Close() })
	return m
}

func pair(t *testing.T, h consensus.Handler) (a, b *testMember, stop func()) {
	t.Helper()
	a, b = startMember(t, hello(1)), startMember(t, hello(2))
	stop = b.Transport(Raft).Serve(h)
	t.Cleanup(stop)
	a.SetMembers(map[consensus.ID][]string{2: {b.url}})
	return a, b, stop
}

func await[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(time.Minute):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func TestMessagesArriveInOrderAndAnUnknownSenderCanBeAnswered(t *testing.T) {
	got, answers := make(chan byte, 200), make(chan consensus.ID, 1)
	a, b, _ := pair(t, consensus.Handler{Message: func(_ consensus.ID, m []byte) { got <- m[0] }})
	defer a.Transport(Reads).Serve(consensus.Handler{Message: func(from consensus.ID, _ []byte) { answers <- from }})()
	for i := range byte(200) {
		if !a.Transport(Raft).Send(2, []byte{i}) {
			t.Fatalf("message %d was dropped", i)
		}
	}
	for i := range byte(200) {
		if m := await(t, got); m != i {
			t.Fatalf("got message %d, want %d", m, i)
		}
	}
	b.Transport(Reads).Send(1, nil)
	if from := await(t, answers); from != 2 {
		t.Fatalf("the answer came from %s", from)
	}
}

func TestCalls(t *testing.T) {
	entered, left := make(chan struct{}), make(chan struct{})
	a, b, _ := pair(t, consensus.Handler{Call: func(ctx context.Context, _ consensus.ID, request []byte) ([]byte, error) {
		switch string(request) {
		case "fail":
			return nil, errors.New("as asked")
		case "hang":
			entered <- struct{}{}
			<-ctx.Done()
			left <- struct{}{}
		}
		return bytes.ToUpper(request), nil
	}})
	raft := a.Transport(Raft)

	large := bytes.Repeat([]byte("a"), 3*writeChunk+1)
	if reply, err := raft.Call(t.Context(), 2, large); err != nil || !bytes.Equal(reply, bytes.ToUpper(large)) {
		t.Fatalf("a large call gave %d bytes, %v", len(reply), err)
	}
	if _, err := raft.Call(t.Context(), 2, []byte("fail")); err == nil || err.Error() != "as asked" {
		t.Fatalf("a failing call gave %v", err)
	}
	if _, err := a.Transport(Leases).Call(t.Context(), 2, nil); err == nil || err.Error() != errNoHandler.Error() {
		t.Fatalf("a call without a handler gave %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-entered; cancel() }()
	if _, err := raft.Call(ctx, 2, []byte("hang")); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled call gave %v", err)
	}
	await(t, left)

	go func() { <-entered; b.Close() }()
	if _, err := raft.Call(t.Context(), 2, []byte("hang")); !errors.Is(err, consensus.ErrUnreachable) {
		t.Fatalf("a call to a member that stops gave %v", err)
	}
	await(t, left)
}

func TestStoppingAHandlerEndsItsStreams(t *testing.T) {
	a, _, stop := pair(t, consensus.Handler{Stream: func(_ consensus.ID, s io.ReadWriter) { _, _ = io.Copy(s, s) }})
	stream, err := a.Transport(Raft).Stream(t.Context(), 2)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stream.Close() }()
	echo := make([]byte, 4)
	if _, err := stream.Write([]byte("ping")); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(stream, echo); err != nil || string(echo) != "ping" {
		t.Fatalf("read %q, %v", echo, err)
	}
	stop()
	if _, err := stream.Read(echo); err == nil {
		t.Fatal("the stream outlived its handler")
	}
}

func TestARemovedMemberIsTold(t *testing.T) {
	heard := wake.NewSignal()
	a, b, _ := pair(t, consensus.Handler{Message: func(consensus.ID, []byte) { heard.Raise() }})
	a.Transport(Raft).Send(2, nil)
	await(t, heard)
	b.shuns.Store(1)
	b.SetMembers(nil)
	await(t, a.expelled)
}

func TestWhoMayConnect(t *testing.T) {
	for refusal, change := range map[string]func(*Hello){
		"":                    func(h *Hello) { h.Oldest, h.Newest = version.MustParse("3.6.0"), version.MustParse("3.7.0") },
		"cluster ID mismatch": func(h *Hello) { h.Cluster++ },
		"backup and restore":  func(h *Hello) { h.Consensus = "other" },
		"rung migrate":        func(h *Hello) { h.Mark = "once" },
		"overlaps both":       func(h *Hello) { h.Oldest, h.Newest = version.MustParse("3.7.0"), version.MustParse("3.7.0") },
		"--version-skew=none": func(h *Hello) { h.Strict, h.Newest = true, version.MustParse("3.5.0") },
		"belongs to member 3": func(h *Hello) { h.Member = 3 },
	} {
		other := hello(2)
		change(&other)
		a, b := startMember(t, hello(1)), startMember(t, other)
		conn, err := a.dial(t.Context(), 2, []string{b.url}, 0)
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("want refusal %q, got %v", refusal, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frame{kind: kindCall, channel: Reads, call: 9, payload: []byte("abc")}.appendTo(nil))
	f.Add(bytes.Repeat([]byte{0xff}, 20))
	f.Fuzz(func(t *testing.T, data []byte) {
		var again []byte
		frames := frameReader{from: bytes.NewReader(data)}
		for decoded, err := frames.next(); err == nil; decoded, err = frames.next() {
			again = decoded.appendTo(again)
		}
		if !bytes.HasPrefix(data, again) {
			t.Fatalf("%x was decoded as %x", data, again)
		}
	})
}

// Both lives of a cluster have the same member IDs, and only one may have removed a member.
func TestARemovalCountsOnlyInItsOwnHistory(t *testing.T) {
	first, other := startMember(t, hello(1)), startMember(t, hello(2))
	conn, err := first.dial(t.Context(), 2, []string{other.url}, 0)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
	other.shuns.Store(1)

	if _, err := first.dial(t.Context(), 2, []string{other.url}, 0); !errors.Is(err, ErrRemoved) {
		t.Errorf("the removed member got %v", err)
	}
	_, err = startMember(t, hello(1)).dial(t.Context(), 2, []string{other.url}, 0)
	if err == nil || !strings.Contains(err.Error(), "different histories") {
		t.Errorf("the member of another history got %v", err)
	}
}
