// Package listen opens the sockets on which a member serves clients and peers.
package listen

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/core/host"
)

// Bind listens on an http, https, unix or unixs URL, without TLS. As in etcd,
// unix://name:0 is the socket file "name:0" in the working directory.
func Bind(on host.Host, u url.URL) (net.Listener, error) {
	network, address := addressOf(u)
	if network == "unix" {
		removeStaleSocket(on, address)
	}
	listener, err := on.Listen(network, address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on %s: %w; stop the program that holds the address, or choose another", u.String(), err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", u.String(), err)
	}
	return listener, nil
}

func addressOf(u url.URL) (network, address string) {
	if u.Scheme == "unix" || u.Scheme == "unixs" {
		return "unix", u.Host + u.Path
	}
	return "tcp", u.Host
}

// removeStaleSocket removes a socket file that a killed process left behind. It
// leaves a live socket, and any other kind of file, for Listen to report.
func removeStaleSocket(on host.Host, path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := on.Dial(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}
