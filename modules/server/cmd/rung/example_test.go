package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	pebble "github.com/rungkv/rung/modules/backend-pebble"
	etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"
	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server"
)

// A program runs a member inside itself with server.Start. This one listens on
// Unix sockets, so it needs no free port.
func Example_embedded() {
	dir, err := os.MkdirTemp("", "rung")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	member, err := server.Start(context.Background(), server.Config{
		Engines: server.Engines{
			Backends:  []backend.Driver{pebble.Driver{}},
			Consensus: []consensus.Driver{etcdraft.Driver{}},
		},
		Flags: []string{
			"--data-dir=" + filepath.Join(dir, "data"),
			"--listen-client-urls=unix://" + filepath.Join(dir, "clients"),
			"--listen-peer-urls=unix://" + filepath.Join(dir, "peers"),
			"--log-level=error",
		},
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(ask(dir, http.MethodGet, "/health", ""))
	fmt.Println(member.Stop())
	// Output:
	// {"health":"true","reason":""} <nil>
	// <nil>
}

// ask sends an HTTP request to the member whose sockets are in dir.
func ask(dir, method, path, body string) (string, error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, "clients"))
	}}
	request, err := http.NewRequestWithContext(context.Background(), method, "http://localhost"+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}
