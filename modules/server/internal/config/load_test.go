package config

import (
	"errors"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
)

func newest(version.Feature) bool { return false }

func oldest(version.Feature) bool { return true }

// load leaves out what is kept for etcd, which tells a default from an equal setting.
func load(line string, has func(version.Feature) bool) (Invocation, error) {
	invocation, err := loadWhole(line, has)
	invocation.Config.Etcd = Etcd{}
	return invocation, err
}

// loadWhole takes a shell-like line, in which variables come first.
func loadWhole(line string, has func(version.Feature) bool) (Invocation, error) {
	words := strings.Fields(line)
	n := 0
	for n < len(words) && strings.HasPrefix(words[n], variablePrefix) {
		n++
	}
	return Load(words[n:], words[:n], has)
}

func mustLoad(t *testing.T, line string) Invocation {
	t.Helper()
	invocation, err := load(line, newest)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return invocation
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func expectError(t *testing.T, input string, err error, complaint string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), complaint) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%.80q: got %v, want %q", input, err, complaint)
	}
}

func TestDefaults(t *testing.T) {
	invocation := mustLoad(t, "")
	c := invocation.Config
	expectEqual(t, invocation.Warnings, nil)
	expectEqual(t, c.CheckBootstrap(), nil)
	expectEqual(t, c.DataDir, "default.rung")
	expectEqual(t, c.AdvertiseClientURLs.Strings(), []string{"http://localhost:2379"})
	expectEqual(t, c.InitialCluster[0].PeerURLs.Strings(), []string{"http://localhost:2380"})
	expectEqual(t, c.QuotaBytes, 2<<30)
	expectEqual(t, c.ElectionTimeout, time.Second)
	expectEqual(t, c.CorruptionCheck, CorruptionCheck{Interval: 12 * time.Hour, CompactionInterval: time.Minute})
}

func TestKubeadm(t *testing.T) {
	const common = `--name=node --data-dir=/var/lib/etcd --snapshot-count=10000 --advertise-client-urls=https://10.0.0.1:2379
		--listen-client-urls=https://127.0.0.1:2379,https://10.0.0.1:2379 --initial-advertise-peer-urls=https://10.0.0.1:2380
		--listen-peer-urls=https://10.0.0.1:2380 --initial-cluster=node=https://10.0.0.1:2380 --listen-metrics-urls=http://127.0.0.1:2381
		--cert-file=s.crt --key-file=s.key --trusted-ca-file=ca.crt --client-cert-auth=true
		--peer-cert-file=p.crt --peer-key-file=p.key --peer-trusted-ca-file=ca.crt --peer-client-cert-auth=true `
	current := mustLoad(t, common+"--feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval=5s")
	expectEqual(t, mustLoad(t, common+"--experimental-initial-corrupt-check=true --experimental-watch-progress-notify-interval=5s"), current)
	expectEqual(t, current.Warnings, nil)
	expectEqual(t, current.Config.CheckBootstrap(), nil)
	expectEqual(t, current.Config.CorruptionCheck.Initial, true)
	expectEqual(t, current.Config.WatchProgressNotifyInterval, 5*time.Second)
}

func TestEquivalentSpellings(t *testing.T) {
	for want, spellings := range map[string][]string{
		"":                                 {"--quota-backend-bytes=0", "--data-dir=", "ETCD_SNAPSHOT_COUNT=", "--force-new-cluster=false --proxy=off --discovery=", "--"},
		"--name=a":                         {"-name a", "--name=b -name=a", "ETCD_NAME=a", "ETCD_NAME=a --name=a"},
		"--quota-backend-bytes=8589934592": {"--quota-backend-bytes=8GiB", "--quota-backend-bytes=8.589934592e+09", "--quota-backend-bytes=8_589_934_592"},
		"--election-timeout=2000":          {"--election-timeout=2s"},
		"--auto-compaction-retention=2":    {"--auto-compaction-retention=120m"},
		"--listen-client-urls=http://h:1":  {"--listen-client-urls=http://h:1,http://h:1/"},
		"--discovery-user=a:b":             {"--discovery-user=a --discovery-password=b"},
		"--log-level=debug":                {"--debug", "--log-level=DEBUG"},
		"--compact-hash-check-enabled=0":   {"--experimental-compact-hash-check-enabled=0 --feature-gates=CompactHashCheck=false"},
	} {
		for _, spelling := range spellings {
			expectEqual(t, mustLoad(t, spelling), mustLoad(t, want))
		}
	}
	expectEqual(t, mustLoad(t, "--auto-compaction-retention=2").Config.AutoCompaction, AutoCompaction{Period: 2 * time.Hour})
	expectEqual(t, mustLoad(t, "--auto-compaction-retention=2 --auto-compaction-mode=revision").Config.AutoCompaction, AutoCompaction{Revisions: 2})
	expectEqual(t, mustLoad(t, "--quota-backend-bytes -1").Config.QuotaBytes, math.MaxInt64)
	for line, want := range map[string]Action{"-h": ShowHelp, "--version": ShowVersion, "--check-config": Check, "ETCD_VERSION=1": Serve} {
		expectEqual(t, mustLoad(t, line).Action, want)
	}
}

func TestErrors(t *testing.T) {
	const peerTLS = "--peer-cert-file=c --peer-key-file=k "
	for line, complaint := range map[string]string{
		"--data_dir=x":                                              "did you mean --data-dir?",
		"--discovery-pasword=hunter2":                               "did you mean --discovery-password?",
		"--discovery-password a hunter2":                            "stray argument",
		"--feature-gates=InitialCorrupt=true":                       "did you mean InitialCorruptCheck?",
		"--feature-gates=CompactHashCheck":                          "write CompactHashCheck=true",
		"--name --debug":                                            "--name needs a value",
		"--client-cert-auth false":                                  "write --client-cert-auth=true",
		"--client-cert-auth=":                                       "neither true nor false",
		"ETCD_NAME=a --name=b":                                      "ETCD_NAME and --name give different values",
		"ETCD_MAX_TXN_OPS=many":                                     "ETCD_MAX_TXN_OPS",
		"--max-learners=2 --experimental-max-learners=3":            "different values",
		"--discovery-token=hunter2":                                 "set together",
		"--discovery-srv=d --initial-cluster=a=http://h:1":          "only one of",
		"--log-rotation-config-json=100":                            "write it like",
		"--max-txn-ops=-1":                                          "out of range",
		"--listen-peer-urls=http://h:1,https://h:1 --peer-auto-tls": "twice",
		"--proxy=on":                                                "refused",
		"--log-output=stderr":                                       "use --log-outputs",
		"--log-package-levels=a=DEBUG":                              "use --log-level",
		"--logger=capnslog":                                         "use --logger=zap",
		"--version-skew=any":                                        "window or none",
		"--corrupt-check-time=300":                                  "means 300ns",
		"--election-timeout=1.000":                                  "not a time",
		"--election-timeout=400":                                    "at least 5 times",
		"--election-timeout=1000000000":                             "milliseconds",
		"--auth-token-ttl=99999999999999":                           "too long",
		"--snapshot-count=1e30":                                     "too large",
		"--quota-backend-bytes=8GB":                                 "GiB",
		"--auth-token=hunter2":                                      "simple or jwt",
		"--name=“a”":                                                "typographic",
		"--auto-compaction-mode=revision --auto-compaction-retention=many": "not a number of revisions",
		"--listen-client-urls=localhost:2379":                              "not a URL",
		"--listen-client-urls=http://localhost":                            "needs a port",
		"--listen-client-urls=http://u:hunter2@localhost:1":                "password",
		"--listen-client-urls=":                                            "at least one URL",
		"--listen-metrics-urls=http://localhost:2379":                      "twice",
		"--listen-client-urls=https://localhost:2379":                      "needs a certificate",
		"--initial-cluster=a=http://h:1,b=http://h:1":                      "each URL belongs to one member",
		"--cert-file=c":       "--key-file must be set together",
		"--cipher-suites=RC5": "cipher suite",
		"--tls-min-version=TLS1.3 --tls-max-version=TLS1.2":                 "below",
		peerTLS + "--listen-peer-urls=https://h:1 --peer-cert-allowed-cn=a": "--peer-trusted-ca-file",
	} {
		_, err := load(line, newest)
		expectError(t, line, err, complaint)
	}
	for line, isUsage := range map[string]bool{"--nope": true, "--feature-gates=Nope=true": true, "--bcrypt-cost=x": false} {
		_, err := load(line, newest)
		expectEqual(t, errors.Is(err, ErrUsage), isUsage)
	}
}

func TestWarnings(t *testing.T) {
	for line, want := range map[string]string{
		"--max-request-bytes=2147483647":                                 "taken as 1073741824",
		"--snapshot-count=18446744073709551615":                          "taken as 9223372036854775807",
		"--self-signed-cert-validity=1000":                               "taken as 200",
		"--bcrypt-cost=0":                                                "taken as 10",
		"--auto-compaction-mode=revision --auto-compaction-retention=5m": "keeps 300000000000 revisions",
		"--next-cluster-version-compatible":                              "rungctl downgrade",
		"--listen-client-urls=http://0.0.0.0:2379":                       "localhost is advertised",
		"--experimental-memory-mlock":                                    "has no effect",
		"--feature-gates=PriorityRequest=true":                           "PriorityRequest has no effect",
		"ETCD_LOGLEVEL=hunter2":                                          "did you mean ETCD_LOG_LEVEL?",
		"ETCD_LOG_OUTPUT=stdout":                                         "use --log-outputs",
		"--peer-auto-tls":                                                "admits anyone as a peer",
	} {
		warnings := mustLoad(t, line).Warnings
		if len(warnings) != 1 || !strings.Contains(warnings[0], want) || strings.Contains(warnings[0], "hunter2") {
			t.Errorf("%s: got %q, want %q", line, warnings, want)
		}
	}
}

func TestFlagsOfTheOldestRelease(t *testing.T) {
	invocation, err := load("--logger=capnslog --log-output=stdout --log-package-levels=*=WARNING,mvcc=DEBUG", oldest)
	expectEqual(t, err, nil)
	expectEqual(t, invocation.Config.Log, logging.Options{
		Format: logging.Capnslog, Level: slog.LevelWarn, Outputs: []string{"stdout"},
		PackageLevels: map[string]slog.Level{"mvcc": slog.LevelDebug},
	})
	expectEqual(t, strings.Contains(Help(oldest), "--log-package-levels"), true)
	expectEqual(t, strings.Contains(Help(newest), "--log-package-levels"), false)
}

func TestCheckBootstrap(t *testing.T) {
	for line, complaint := range map[string]string{
		"--initial-cluster=a=http://h:1": `not this member, "default"`,
		"--initial-cluster=default=http://10.0.0.1:1 --initial-advertise-peer-urls=http://10.0.0.2:1": "make them equal",
		"--discovery=https://h/hunter2":    "v2 API",
		"--initial-cluster-state=existing": "needs the other members",
	} {
		c := mustLoad(t, line).Config
		expectError(t, line, c.CheckBootstrap(), complaint)
	}
}

func TestNoSpellingIsUsedTwice(t *testing.T) {
	l := newLoader(oldest)
	expectEqual(t, l.failures, nil)
	for i, s := range l.settings {
		for _, spelling := range slices.Concat([]string{s.name}, s.aliases) {
			if l.spellings[spelling] != &l.settings[i] {
				t.Errorf("%s belongs to two settings", spelling)
			}
		}
	}
}
