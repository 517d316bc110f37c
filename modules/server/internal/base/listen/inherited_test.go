package listen

import (
	"net"
	"net/url"
	"testing"
)

// boundTo is a listener of which only the address is used.
type boundTo struct {
	net.Listener
	addr net.Addr
}

func (b boundTo) Addr() net.Addr { return b.addr }

func TestAnInheritedSocketMatchesItsURL(t *testing.T) {
	t.Chdir("/")
	loopback, every := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 2379}, &net.TCPAddr{IP: net.IPv6unspecified, Port: 2379}
	file := &net.UnixAddr{Net: "unix", Name: "/rung:0"}
	for _, test := range []struct {
		socket  net.Addr
		url     string
		matches bool
	}{
		{loopback, "https://127.0.0.1:2379", true},
		{loopback, "http://localhost:2379", true},
		{loopback, "http://127.0.0.1:2380", false},
		{loopback, "http://0.0.0.0:2379", false},
		{every, "http://0.0.0.0:2379", true},
		// The socket would expose a port that the operator meant for loopback.
		{every, "http://127.0.0.1:2379", false},
		{file, "unix:///rung:0", true},
		{file, "unixs://rung:0", true},
		{file, "http://rung:0", false},
		{loopback, "unix://127.0.0.1:2379", false},
	} {
		u, err := url.Parse(test.url)
		if err != nil {
			t.Fatal(err)
		}
		if err := (Inherited{boundTo{addr: test.socket}}).Check([]url.URL{*u}); (err == nil) != test.matches {
			t.Errorf("%s and %s: %v", test.socket, test.url, err)
		}
	}
}
