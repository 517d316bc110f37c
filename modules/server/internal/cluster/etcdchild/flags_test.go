package etcdchild

import (
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestWhatTheChildIsGiven(t *testing.T) {
	here, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	t.Chdir(here)
	given := settings(`name=a wal-dir=../wal data-dir=public listen-client-urls=https://10.0.0.1:2379 listen-metrics-urls=http://10.0.0.1:2381
		cert-file=s.crt key-file=s.key trusted-ca-file=ca.crt client-cert-allowed-hostname=api client-crl-file=crl cors=* peer-cert-file=p.crt peer-key-file=/p.key
		auth-token=jwt,priv-key=jwt.key,sign-method=RS256 discovery-password=hunter2 initial-cluster-token=hunter2 log-outputs=etcd.log log-level=error`)
	given = append(given, Setting{Name: "initial-corrupt-check", Value: "true", Protective: true,
		Spellings: []string{"--feature-gates=InitialCorruptCheck=", "--initial-corrupt-check=", "--experimental-initial-corrupt-check="}})
	f := newFixture(t, Config{
		Private: "private", Settings: given, LogLevel: slog.LevelError, Environ: []string{"NOTIFY_SOCKET=/run/notify", "LISTEN_FDS=2", "ETCD_UNSUPPORTED_ARCH=riscv64"},
		ClientURLs: []string{"https://a:2379"}, PeerURLs: []string{"https://a:2380"}, Joins: []string{"a=https://a:2380", "b=https://b:2380"},
	}, "name wal-dir peer-cert-file peer-key-file auth-token experimental-initial-corrupt-check")

	want := slices.Concat([]string{
		"--name=a", "--wal-dir=" + filepath.Dir(here) + "/wal", "--peer-cert-file=" + here + "/p.crt", "--peer-key-file=/p.key",
		"--auth-token=jwt,priv-key=" + here + "/jwt.key,sign-method=RS256", "--experimental-initial-corrupt-check=true",
		"--initial-cluster=a=https://a:2380,b=https://b:2380", "--advertise-client-urls=https://a:2379", "--initial-advertise-peer-urls=https://a:2380",
		"--initial-cluster-state=existing", "--enable-grpc-gateway=false", "--log-outputs=stderr", "--log-level=warn",
	}, listenerFlags, []string{"--data-dir=" + here + "/private"})
	if !slices.Equal(f.flags, want) {
		t.Errorf("got  %q\nwant %q", f.flags, want)
	}
	if f.environ[0] != "ETCD_UNSUPPORTED_ARCH=riscv64" {
		t.Errorf("the child inherits %q", f.environ)
	}
}

func TestSettingsThatTheBinaryCannotTake(t *testing.T) {
	given := settings("log-format=console name=a max-wals=many")
	f := newFixture(t, Config{Settings: given}, "name")
	if flags := strings.Join(f.flags, " "); !strings.HasPrefix(flags, "--name=a --advertise") || !f.logged("setting=log-format") || !f.logged("setting=max-wals") {
		t.Errorf("the flags are %s, and the log is %s", flags, f.log.String())
	}
	given[0].Protective = true
	_, err := newFake(Config{Settings: given}, "name")
	expectError(t, err, "etcd 3.6.17", "log-format", "unsafe", "--etcd-binary")
}
