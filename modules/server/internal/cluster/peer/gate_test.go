package peer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/foxcpp/go-mockdns"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

var quiet = slog.New(slog.DiscardHandler)

func withoutCAFile(t *testing.T, identity tlstest.Identity, domain string) *tlsconfig.Source {
	t.Helper()
	source, err := tlsconfig.ForPeers(tlsconfig.Settings{CertFile: identity.CertFile, KeyFile: identity.KeyFile, Domain: domain}, nil, quiet)
	check(t, err)
	return source
}

func TestGateAdmitsOnlyTheHostsOfMembers(t *testing.T) {
	ca := tlstest.NewAuthority(t)
	cluster := &membership.State{
		Members: []membership.Member{{ID: 1, PeerURLs: []string{"https://one.test:2380"}}},
		Removed: []membership.Member{{ID: 2, PeerURLs: []string{"https://gone.test:2380"}}},
	}
	gate := &Gate{
		TLS: withoutCAFile(t, ca.Issue("one", "one.test"), ""), Members: func() *membership.State { return cluster }, Logger: quiet,
		Ask: func(context.Context, []string) []string { return []string{"https://added.test:2380"} },
	}
	for _, c := range []struct {
		host, route, member string
		admitted            bool
	}{
		{"one.test", "/version", "", true},
		{"added.test", Route, "3", true},
		{"shop.test", Route, "1", false},
		{"shop.test", Route, "2", false},
		{"gone.test", Route, "2", true},
		{"gone.test", Route, "1", false},
		{"gone.test", "/rung/join/snapshot", "2", false},
	} {
		r := httptest.NewRequest(http.MethodGet, c.route, nil)
		r.Header.Set(helloHeader, `{"member":"`+c.member+`"}`)
		r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{ca.Issue("caller", c.host).Pair.Leaf}}
		if gate.admits(r) != c.admitted {
			t.Errorf("%+v is not so", c)
		}
	}
}

// A process reads the system's authorities once, so the test runs in one of its own.
func TestPeersFromSRVRecordsMustNameTheDomain(t *testing.T) {
	if os.Getenv("RUNG_TEST_CHILD") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "RUNG_TEST_CHILD=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, output)
		}
		return
	}
	ca := tlstest.NewAuthority(t)
	system := x509.NewCertPool()
	system.AddCert(ca.Pair.Leaf)
	t.Setenv("GODEBUG", "x509usefallbackroots=1")
	x509.SetFallbackRoots(system)
	dns, err := mockdns.NewServerWithLogger(map[string]mockdns.Zone{"host.test.": {A: []string{"127.0.0.1"}}}, log.New(io.Discard, "", 0), true)
	check(t, err)
	defer func() { _ = dns.Close() }()
	dns.PatchNet(net.DefaultResolver)

	member := withoutCAFile(t, ca.Issue("member", "store.test"), "store.test")
	impostor := withoutCAFile(t, ca.Issue("impostor", "host.test"), "")
	cluster := &membership.State{Members: []membership.Member{{ID: 1, PeerURLs: []string{"https://host.test:1"}}}}
	call := func(from, to *tlsconfig.Source, name string) error {
		port, err := Listen(host.Host{}, []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}, to)
		check(t, err)
		defer func() { check(t, port.Close()) }()
		gate := &Gate{TLS: to, Members: func() *membership.State { return cluster }, Logger: quiet}
		port.Serve(gate.Guard(http.NotFoundHandler()), quiet)
		_, number, _ := net.SplitHostPort(port.listeners[0].Addr().String())
		response, err := Dialer{TLS: from}.Client().Get("https://" + net.JoinHostPort(name, number) + "/rung/join/version")
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	check(t, call(member, member, "host.test"))
	if err := call(member, impostor, "host.test"); err == nil || !strings.Contains(err.Error(), "not store.test") {
		t.Errorf("dialling a host that a forged record names: %v", err)
	}
	named := withoutCAFile(t, ca.Issue("member", "store.test", "host.test"), "store.test")
	if err := call(impostor, named, "host.test"); err == nil || !strings.Contains(err.Error(), "EOF") {
		t.Errorf("called by that host: %v", err)
	}
}
