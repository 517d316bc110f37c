package listen

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/rungkv/rung/modules/core/host"
)

// Inherited are listening sockets that a supervisor keeps open across restarts.
// Closing one closes only this process's copy, so that callers then wait in the
// kernel's queue for the next process. The zero value holds none.
type Inherited []net.Listener

// FromSystemd takes the sockets of systemd's socket activation, if there are any.
func FromSystemd() (Inherited, error) {
	listeners, err := activation.Listeners()
	if slices.Contains(listeners, nil) {
		return nil, errors.New("systemd passed something other than a stream socket; use only ListenStream= in the socket unit")
	}
	return listeners, err
}

// Check refuses a socket on which none of the URLs would be served, since its
// callers would wait for ever.
func (sockets Inherited) Check(urls []url.URL) error {
	for _, socket := range sockets {
		if !slices.ContainsFunc(urls, func(u url.URL) bool { return listensOn(socket, u) }) {
			var texts []string
			for _, u := range urls {
				texts = append(texts, u.String())
			}
			return fmt.Errorf("systemd passed a socket on %s, which is none of the client and metrics listen URLs %q; make ListenStream= name one of them",
				socket.Addr(), texts)
		}
	}
	return nil
}

// Bind returns the inherited socket for a URL, or else binds a new one.
func (sockets Inherited) Bind(on host.Host, u url.URL) (net.Listener, error) {
	if i := slices.IndexFunc(sockets, func(socket net.Listener) bool { return listensOn(socket, u) }); i >= 0 {
		return sockets[i], nil
	}
	return Bind(on, u)
}

func listensOn(socket net.Listener, u url.URL) bool {
	network, address := addressOf(u)
	have, isTCP := socket.Addr().(*net.TCPAddr)
	if !isTCP || network != "tcp" {
		return socket.Addr().Network() == network && sameFile(socket.Addr().String(), address)
	}
	want, err := net.ResolveTCPAddr(network, address)
	// 0.0.0.0, [::] and an empty host all mean every address, as they do to Bind.
	everyAddress := func(ip net.IP) bool { return ip == nil || ip.IsUnspecified() }
	return err == nil && have.Port == want.Port && (have.IP.Equal(want.IP) || everyAddress(have.IP) && everyAddress(want.IP))
}

// sameFile compares the paths of two Unix sockets, of which one may be relative.
func sameFile(a, b string) bool {
	a, errA := filepath.Abs(a)
	b, errB := filepath.Abs(b)
	return errA == nil && errB == nil && a == b
}
