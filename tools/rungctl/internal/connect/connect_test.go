package connect_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	clientv3 "go.etcd.io/etcd/client/v3"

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
