package discovery

import (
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
		host:                                   {A: []string{"127.0.0.1"}},
		"_etcd-server-ssl._tcp.store.test.":    {SRV: []net.SRV{{Target: host, Port: 1}}},
		"_etcd-server._tcp.store.test.":        {SRV: []net.SRV{{Target: host, Port: 2}, {Target: host, Port: 3, Priority: 1}}},
		"_etcd-server-events._tcp.store.test.": {SRV: []net.SRV{{Target: host, Port: 4}}},
	}, log.New(io.Discard, "", 0), true)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = server.Close() }()
	server.PatchNet(net.DefaultResolver)
	defer mockdns.UnpatchNet(net.DefaultResolver)

	find := func(name, service, address string) ([]string, error) {
		return FromDNS("store.test.", service, Member{name, []url.URL{{Scheme: "http", Host: address}}})
	}
	// A member may have one of the numbers for its name.
	pairs, err := find("0", "", "127.0.0.1:2")
	if want := []string{"0-other=https://host.test:1", "0=http://host.test:2", "2=http://host.test:3"}; err != nil || !slices.Equal(pairs, want) {
		t.Errorf("got %q, %v; want %q", pairs, err, want)
	}
	if pairs, err = find("a", "events", "127.0.0.1:4"); err != nil || !slices.Equal(pairs, []string{"a=http://host.test:4"}) {
		t.Errorf("with a service name: %q, %v", pairs, err)
	}
	for service, complaint := range map[string]string{"": "no record", "absent": "_etcd-server-absent"} {
		if _, err := find("a", service, "127.0.0.1:9"); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
	}
}
