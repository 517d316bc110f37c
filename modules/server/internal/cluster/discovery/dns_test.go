package discovery

import (
	"errors"
	"io"
	"log"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/foxcpp/go-mockdns"
)

func TestFromDNS(t *testing.T) {
	const host = "host.test."
	server, err := mockdns.NewServerWithLogger(map[string]mockdns.Zone{
		host:                                     {A: []string{"127.0.0.1"}},
		"_etcd-server-ssl._tcp.store.test.":      {SRV: []net.SRV{{Target: host, Port: 1}}},
		"_etcd-server._tcp.store.test.":          {SRV: []net.SRV{{Target: host, Port: 2}, {Target: host, Port: 3, Priority: 1}}},
		"_etcd-server-events._tcp.store.test.":   {SRV: []net.SRV{{Target: host, Port: 4}}},
		"_etcd-server-late._tcp.store.test.":     {SRV: []net.SRV{{Target: host, Port: 2}, {Target: "late.test.", Port: 2, Priority: 1}}},
		"_etcd-server-both._tcp.store.test.":     {SRV: []net.SRV{{Target: host, Port: 9}, {Target: host, Port: 8}}},
		"_etcd-server-ssl-both._tcp.store.test.": {SRV: []net.SRV{{Target: host, Port: 9}}},
		"_etcd-server-half._tcp.store.test.":     {SRV: []net.SRV{{Target: host, Port: 9}}},
		"_etcd-server-ssl-half._tcp.store.test.": {Err: errors.New("the server has failed")},
	}, log.New(io.Discard, "", 0), true)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = server.Close() }()
	server.PatchNet(net.DefaultResolver)
	defer mockdns.UnpatchNet(net.DefaultResolver)

	find := func(name, service, address string) ([]string, error) {
		return FromDNS(t.Context(), "store.test.", service, Member{name, []url.URL{{Scheme: "http", Host: address}}})
	}
	// A member may have one of the numbers for its name.
	pairs, err := find("0", "", "127.0.0.1:2")
	if want := []string{"0-other=https://host.test:1", "0=http://host.test:2", "2=http://host.test:3"}; err != nil || !slices.Equal(pairs, want) {
		t.Errorf("got %q, %v; want %q", pairs, err, want)
	}
	if pairs, err = find("a", "events", "127.0.0.1:4"); err != nil || !slices.Equal(pairs, []string{"a=http://host.test:4"}) {
		t.Errorf("with a service name: %q, %v", pairs, err)
	}
	if pairs, err = find("a", "late", "127.0.0.1:2"); err != nil || !slices.Equal(pairs, []string{"a=http://host.test:2", "1=http://late.test:2"}) {
		t.Errorf("with a host that has no address yet: %q, %v", pairs, err)
	}
	twice := Member{"a", []url.URL{{Scheme: "http", Host: "127.0.0.1:2"}, {Scheme: "https", Host: "127.0.0.1:1"}}}
	if _, err := FromDNS(t.Context(), "store.test.", "", twice); err == nil || !strings.Contains(err.Error(), "2 records") {
		t.Errorf("with two records of one member: %v", err)
	}
	secure := Member{"a", []url.URL{{Scheme: "https", Host: "127.0.0.1:1"}}}
	if _, err := FromDNS(t.Context(), "store.test.", "", secure); err == nil || !strings.Contains(err.Error(), "host.test:2 without TLS") {
		t.Errorf("with a plain record for a member that uses TLS: %v", err)
	}
	for service, complaint := range map[string]string{"": "no record", "both": "2 records", "half": "_etcd-server-ssl-half", "absent": "_etcd-server-absent"} {
		if _, err := find("a", service, "127.0.0.1:9"); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
	}
}
