package connect_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/foxcpp/go-mockdns"

	"github.com/rungkv/rung/tools/rungctl/internal/connect"
)

func configure(args ...string) (clientv3.Config, error) {
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags := connect.Register(set)
	if err := set.Parse(args); err != nil {
		return clientv3.Config{}, err
	}
	if err := flags.ReadEnvironment(); err != nil {
		return clientv3.Config{}, err
	}
	return flags.Config()
}

func TestFlagsBeatVariables(t *testing.T) {
	t.Setenv("ETCDCTL_ENDPOINTS", "from-variable:1")
	t.Setenv("ETCDCTL_USER", "root:pass:word")
	cfg, err := configure("--endpoints=a:1,b:1", "--insecure-transport=false")
	if err != nil || !slices.Equal(cfg.Endpoints, []string{"a:1", "b:1"}) || cfg.Username != "root" || cfg.Password != "pass:word" || cfg.TLS == nil {
		t.Errorf("got %+v, %v", cfg, err)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	if _, err := configure("--cacert", filepath.Join(t.TempDir(), "missing")); err == nil || !strings.Contains(err.Error(), "--cacert") {
		t.Errorf("a missing CA gives %v", err)
	}
	t.Setenv("ETCDCTL_DIAL_TIMEOUT", "soon")
	if _, err := configure(); err == nil || !strings.Contains(err.Error(), "ETCDCTL_DIAL_TIMEOUT") {
		t.Errorf("a bad variable gives %v", err)
	}
}

func TestEndpointsFromDNS(t *testing.T) {
	server, err := mockdns.NewServerWithLogger(map[string]mockdns.Zone{
		"_etcd-client-ssl._tcp.store.test.":    {SRV: []net.SRV{{Target: "a.test.", Port: 1}}},
		"_etcd-client._tcp.store.test.":        {SRV: []net.SRV{{Target: "b.test.", Port: 2}}},
		"_etcd-client-events._tcp.store.test.": {SRV: []net.SRV{{Target: "c.test.", Port: 3}}},
	}, log.New(io.Discard, "", 0), true)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = server.Close() }()
	server.PatchNet(net.DefaultResolver)
	defer mockdns.UnpatchNet(net.DefaultResolver)

	for flags, want := range map[string]string{
		"":                            "[https://a.test:1 http://b.test:2] <nil>",
		"--insecure-discovery=false":  "[https://a.test:1] <nil>",
		"--discovery-srv-name=events": "[http://c.test:3] <nil>",
		"--discovery-srv-name=events --insecure-discovery=false": "no endpoint with TLS",
		"--discovery-srv-name=absent":                            "_etcd-client-absent",
		"--endpoints=a:1":                                        "only one of",
	} {
		cfg, err := configure(append(strings.Fields(flags), "-d", "store.test.")...)
		if got := fmt.Sprint(cfg.Endpoints, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", flags, got, want)
		}
	}
}
