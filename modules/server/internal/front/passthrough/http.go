package passthrough

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"path"
	"slices"
	"strings"
)

const variablesRoute = "/debug/vars"

// The routes that pass through, each with those below it. etcd's JSON gateway is not among
// them, because a switch could not wait for its calls.
var (
	monitoringRoutes = []string{"/metrics", "/health", "/livez", "/readyz"}
	clientRoutes     = slices.Concat(monitoringRoutes, []string{"/version", variablesRoute, "/debug/pprof"})
)

// HTTP returns the client port's routes, but for the JSON gateway.
func (s *Switch) HTTP() http.Handler {
	return s.handler(clientRoutes, func(own *Own) http.Handler { return own.HTTP })
}

// Monitoring returns the routes of --listen-metrics-urls.
func (s *Switch) Monitoring() http.Handler {
	return s.handler(monitoringRoutes, func(own *Own) http.Handler { return own.Monitoring })
}

func (s *Switch) handler(passed []string, pick func(*Own) http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch own := s.turn.Load().own; {
		case own != nil:
			pick(own).ServeHTTP(w, r)
		case isUnder(passed, r.URL.Path) && r.URL.Path != "/debug/pprof/cmdline": // see hideCommandLine
			s.proxy.ServeHTTP(w, r)
		default:
			http.NotFound(w, r)
		}
	})
}

// isUnder is false for a path that etcd could take for another.
func isUnder(routes []string, requested string) bool {
	clean := path.Clean(requested)
	return clean == strings.TrimSuffix(requested, "/") &&
		slices.ContainsFunc(routes, func(route string) bool { return strings.HasPrefix(clean+"/", route+"/") })
}

type httpProxy struct {
	httputil.ReverseProxy
	transport *http.Transport
}

func newHTTPProxy(etcd Etcd) *httpProxy {
	transport := &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return etcd.DialHTTP(ctx) },
		DisableCompression: true, IdleConnTimeout: idleTimeout,
	}
	return &httpProxy{transport: transport, ReverseProxy: httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawPath = "http", "etcd", ""
		},
		// The port applies --cors, and a browser refuses a response that has these headers twice.
		ModifyResponse: func(response *http.Response) error {
			maps.DeleteFunc(response.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Access-Control-") })
			if response.Request.URL.Path == variablesRoute && response.StatusCode == http.StatusOK {
				return hideCommandLine(response)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, etcdDown, http.StatusServiceUnavailable)
		},
		// Its other errors are those of clients that leave.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
	}}
}

// hideCommandLine edits etcd's variables. The child's command line has the settings that the
// operator gave in a file or in the environment, which etcd never showed.
func hideCommandLine(response *http.Response) error {
	var variables map[string]json.RawMessage
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&variables), response.Body.Close()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	delete(variables, "cmdline")
	shown, err := json.Marshal(variables)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(shown)), int64(len(shown))
	response.Header.Del("Content-Length")
	return err
}
