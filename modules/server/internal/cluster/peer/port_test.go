package peer

import (
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/host"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reach listens on a peer URL, and checks that a request for a route arrives.
func reach(t *testing.T, address string) {
	t.Helper()
	const route = "/rung/join/members"
	u, err := url.Parse(address)
	check(t, err)
	port, err := Listen(host.Host{}, []url.URL{*u}, nil)
	check(t, err)
	defer func() { check(t, port.Close()) }()
	routes := http.NewServeMux()
	routes.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	port.Serve(routes, slog.New(slog.DiscardHandler))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+route, nil)
	check(t, err)
	response, err := Dialer{}.Client().Do(request)
	check(t, err)
	check(t, response.Body.Close())
	if response.StatusCode != http.StatusNoContent {
		t.Fatalf("%s answered %s", address, response.Status)
	}
}

func TestSocketLeftByAKilledMemberIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	killed, err := net.ListenUnix("unix", &net.UnixAddr{Name: "peer:1"})
	check(t, err)
	killed.SetUnlinkOnClose(false)
	check(t, killed.Close())
	reach(t, "unix://peer:1")
}

func TestSocketWithAPath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "rung")
	check(t, os.Mkdir(dir, 0o700))
	reach(t, "unix://"+filepath.Join(dir, "s"))
}
