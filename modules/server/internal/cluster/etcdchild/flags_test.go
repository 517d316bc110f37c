package etcdchild

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEverySourceGivesTheSameFlags(t *testing.T) {
	here, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	t.Chdir(here)
	check(t, os.WriteFile("etcd.yaml", []byte(`
name: a
wal-dir: ../wal
listen-client-urls: https://10.0.0.1:2379
listen-metrics-urls: http://10.0.0.1:2381
client-transport-security: {cert-file: s.crt, key-file: s.key, trusted-ca-file: ca.crt, allowed-hostname: [api]}
peer-transport-security: {cert-file: p.crt, key-file: /p.key}
auth-token: jwt,priv-key=jwt.key,sign-method=RS256
watch-progress-notify-interval: 5000000000
feature-gates: InitialCorruptCheck=true
discovery-config: {client: {auth: {password: hunter2}}}
log-outputs: [etcd.log]
log-level: error
backend: bbolt
`), 0o600))
	flags := strings.Fields(`--name=a --wal-dir=../wal --listen-client-urls=https://10.0.0.1:2379 --listen-metrics-urls=http://10.0.0.1:2381
		--cert-file=s.crt --key-file=s.key --trusted-ca-file=ca.crt --client-cert-allowed-hostname=api --peer-cert-file=p.crt --peer-key-file=/p.key
		--auth-token=jwt,priv-key=jwt.key,sign-method=RS256 --watch-progress-notify-interval=5s --feature-gates=InitialCorruptCheck=true
		--discovery-password=hunter2 --log-outputs=etcd.log --log-level=error --backend=bbolt`)
	var variables []string
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag[2:], "=")
		variables = append(variables, "ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
	}
	want := slices.Concat([]string{
		"--name=a", "--wal-dir=" + filepath.Dir(here) + "/wal", "--experimental-watch-progress-notify-interval=5s", "--experimental-initial-corrupt-check=true",
		"--peer-cert-file=" + here + "/p.crt", "--peer-key-file=/p.key", "--auth-token=jwt,priv-key=" + here + "/jwt.key,sign-method=RS256",
		"--advertise-client-urls=https://10.0.0.1:2379", "--initial-advertise-peer-urls=http://localhost:2380",
		"--initial-cluster-state=existing", "--enable-grpc-gateway=false", "--log-outputs=stderr", "--log-level=warn",
	}, listenerFlags, []string{"--data-dir=" + here + "/private"})

	const knows = "name wal-dir peer-cert-file peer-key-file auth-token experimental-watch-progress-notify-interval experimental-initial-corrupt-check"
	for _, words := range [][]string{flags, variables, {"--config-file=etcd.yaml", "--max-wals=1", "ETCD_NAME=ignored"}} {
		f := newFixture(t, "private", knows, append(words, "NOTIFY_SOCKET=/run/notify", "LISTEN_FDS=2", "ETCD_UNSUPPORTED_ARCH=riscv64")...)
		if !slices.Equal(f.flags, want) {
			t.Errorf("from %s:\ngot  %q\nwant %q", words[0], f.flags, want)
		}
		inherited := slices.DeleteFunc(f.environ, func(entry string) bool { return strings.HasPrefix(entry, "FAKE_") || strings.HasPrefix(entry, "GO") })
		if !slices.Equal(inherited, []string{"ETCD_UNSUPPORTED_ARCH=riscv64"}) {
			t.Errorf("from %s: the child inherits %q", words[0], inherited)
		}
	}
}

func TestSettingsThatTheBinaryCannotTake(t *testing.T) {
	f := newFixture(t, t.TempDir(), "name", "--name=a", "--log-format=console", "--max-wals=many")
	if flags := strings.Join(f.flags, " "); !strings.HasPrefix(flags, "--name=a --advertise") || !f.logged("setting=log-format") || !f.logged("setting=max-wals") {
		t.Errorf("the flags are %s, and the log is %s", flags, f.log.String())
	}
	_, err := newFake(t.TempDir(), slog.New(slog.DiscardHandler), nil, "", "--corrupt-check-time=1h")
	expectError(t, err, "etcd 3.6.17", "corrupt-check-time", "unsafe", "--etcd-binary")
}
