package peer

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
)

// Split serves Rung's own routes with own, and all others with rest.
func Split(own, rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, routePrefix) {
			own.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}

// Splice hands the connection of each request to another server, for good. etcd's members
// keep their connections, and send streams on them that a proxy would have to parse.
func Splice(dial func(context.Context) (net.Conn, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		head, _ := httputil.DumpRequest(r, false) // only reading the body can fail
		server, err := dial(r.Context())
		if err != nil {
			http.Error(w, "etcd is not running on this node", http.StatusServiceUnavailable)
			return
		}
		defer func() { _ = server.Close() }()
		caller, early, err := http.NewResponseController(w).Hijack()
		if err != nil {
			http.Error(w, err.Error(), http.StatusHTTPVersionNotSupported)
			return
		}
		defer func() { _ = caller.Close() }()
		if _, err := server.Write(head); err != nil {
			return
		}
		// Whichever side ends first ends the other.
		go func() {
			_, _ = io.Copy(server, early.Reader)
			_ = server.Close()
		}()
		_, _ = io.Copy(caller, server)
	})
}
