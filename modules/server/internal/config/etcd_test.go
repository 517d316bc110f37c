package config

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

func inPlace(f version.Feature) bool { return f == release.InPlace || f == release.Moves }

func etcdFlags(invocation Invocation) (flags []string) {
	for _, s := range invocation.Config.Etcd.Settings {
		flags = append(flags, s.Spellings[0]+s.Value)
	}
	return flags
}

func TestValuesAreAsEtcdsFlagsTakeThem(t *testing.T) {
	for line, want := range map[string]string{
		"--quota-backend-bytes=8GiB":                           "--quota-backend-bytes=8589934592",
		"--max-request-bytes=4e+09":                            "--max-request-bytes=4000000000",
		"--election-timeout=2s":                                "--election-timeout=2000",
		"--auth-token-ttl=1m":                                  "--auth-token-ttl=60",
		"--grpc-keepalive-interval=0":                          "--grpc-keepalive-interval=0s",
		"--backend-batch-interval=100000000":                   "--backend-batch-interval=100ms",
		"--name=1e3":                                           "--name=1e3",
		"--metrics=Extensive":                                  "--metrics=extensive",
		"ETCD_PRE_VOTE=no":                                     "--pre-vote=false",
		"--experimental-stop-grpc-service-on-defrag":           "--feature-gates=StopGRPCServiceOnDefrag=true",
		"--max-wals=1 --max-wals=2 --backend=bbolt --wal-dir=": "--max-wals=2",
	} {
		invocation, err := loadWhole(line, inPlace)
		expectEqual(t, err, nil)
		expectEqual(t, etcdFlags(invocation), []string{want})
	}
}

func TestEverySourceGivesEtcdTheSameSettings(t *testing.T) {
	t.Chdir(t.TempDir())
	expectEqual(t, os.WriteFile("etcd.yaml", []byte(`
peer-transport-security: {cert-file: p.crt, key-file: p.key, allowed-cn: [a, b], trusted-ca-file: ca.crt}
listen-peer-urls: https://a:2380
experimental-watch-progress-notify-interval: 5000000000
feature-gates: InitialCorruptCheck=true
backend: bbolt
`), 0o600), nil)
	const flags = `--listen-peer-urls=https://a:2380 --watch-progress-notify-interval=5s --feature-gates=InitialCorruptCheck=true --peer-cert-file=p.crt
		--peer-key-file=p.key --peer-trusted-ca-file=ca.crt --peer-cert-allowed-cn=a,b`
	var variables string
	for flag := range strings.FieldsSeq(flags) {
		name, value, _ := strings.Cut(flag[2:], "=")
		variables += " ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "=" + value
	}
	for _, line := range []string{flags, variables, "ETCD_NAME=ignored --config-file=etcd.yaml --max-wals=1"} {
		invocation, err := loadWhole("ETCD_UNSUPPORTED_ARCH=riscv64 "+line, inPlace)
		expectEqual(t, err, nil)
		expectEqual(t, etcdFlags(invocation), strings.Fields(flags))
		expectEqual(t, invocation.Config.Etcd.Environ, []string{"ETCD_UNSUPPORTED_ARCH=riscv64"})
	}
}

func TestEtcdBinaryNeedsItsRelease(t *testing.T) {
	for line, refused := range map[string]string{"--etcd-binary=/e": "--etcd-binary", "ETCD_ETCD_BINARY=/e": ""} {
		invocation, err := loadWhole(line, inPlace)
		expectEqual(t, err, nil)
		expectEqual(t, invocation.Config.Etcd.Binary, "/e")
		expectEqual(t, invocation.Config.RefusedFlag(newest), refused)
		if _, err := load(line, newest); refused == "" {
			expectEqual(t, err, nil)
		} else {
			expectError(t, line, err, "needs release 3.7.200")
		}
	}
}

func TestEtcdsDefaultDirectoryIsTaken(t *testing.T) {
	t.Chdir(t.TempDir())
	expectEqual(t, errors.Join(os.MkdirAll("a.etcd/member/snap", 0o700), os.MkdirAll("b.etcd/member/snap", 0o700), os.MkdirAll("b.rung/member/snap", 0o700),
		os.WriteFile("a.yaml", []byte("name: a"), 0o600)), nil)
	for line, want := range map[string]string{
		"--name=a":                               "a.etcd",
		"--config-file=a.yaml --data-dir=unread": "a.etcd",
		"--name=a --data-dir=other":              "other",
		"--name=a --follow=http://source:2379":   "a.rung",
		"--name=b":                               "b.rung",
		"--name=c":                               "c.rung",
	} {
		invocation, err := load(line, inPlace)
		expectEqual(t, err, nil)
		expectEqual(t, invocation.Config.DataDir, want)
		expectEqual(t, invocation.Config.DefaultDataDir, want[1:] == ".rung")
	}
	expectEqual(t, mustLoad(t, "--name=a").Config.DataDir, "a.rung")
}

// These are the settings that installers write, with their variables that are no settings.
func TestInstallersSettingsAreAccepted(t *testing.T) {
	const cluster = ` ETCD_NAME=a ETCD_DATA_DIR=/var/lib/etcd ETCD_INITIAL_CLUSTER_STATE=existing ETCD_INITIAL_CLUSTER_TOKEN=t `
	const plain = `ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379 ETCD_ADVERTISE_CLIENT_URLS=http://a:2379,http://etcd:2379
		ETCD_LISTEN_PEER_URLS=http://0.0.0.0:2380 ETCD_INITIAL_ADVERTISE_PEER_URLS=http://a:2380 ETCD_INITIAL_CLUSTER=a=http://a:2380,b=http://b:2380`
	for name, line := range map[string]string{
		"Patroni": cluster + plain + ` ETCD_ENABLE_V2=true ETCD_AUTO_COMPACTION_RETENTION=1 ETCD_ELECTION_TIMEOUT=5000 ETCD_HEARTBEAT_INTERVAL=1000
			ETCD_INITIAL_ELECTION_TICK_ADVANCE=false ETCD_UNSUPPORTED_ARCH=arm64`,
		"Kubespray": cluster + `ETCD_LISTEN_CLIENT_URLS=https://10.0.0.1:2379,https://127.0.0.1:2379 ETCD_ADVERTISE_CLIENT_URLS=https://10.0.0.1:2379
			ETCD_LISTEN_PEER_URLS=https://10.0.0.1:2380 ETCD_METRICS=basic ETCD_PROXY=off ETCD_ENABLE_V2=true ETCD_AUTO_COMPACTION_RETENTION=8
			ETCD_SNAPSHOT_COUNT=100000 ETCD_QUOTA_BACKEND_BYTES=2147483648 ETCD_MAX_REQUEST_BYTES=1572864 ETCD_LOG_LEVEL=info ETCD_MAX_SNAPSHOTS=5 ETCD_MAX_WALS=5
			ETCD_TRUSTED_CA_FILE=ca ETCD_CERT_FILE=c ETCD_KEY_FILE=k ETCD_CLIENT_CERT_AUTH=true ETCD_PEER_TRUSTED_CA_FILE=ca ETCD_PEER_CERT_FILE=c
			ETCD_PEER_KEY_FILE=k ETCD_PEER_CLIENT_CERT_AUTH=True ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=True ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s`,
		"Bitnami": cluster + plain + ` ETCD_ON_K8S=yes ETCD_START_FROM_SNAPSHOT=no ETCD_DISASTER_RECOVERY=no ETCD_ROOT_PASSWORD=hunter2 ETCD_CLUSTER_DOMAIN=d
			ETCD_AUTH_TOKEN=jwt,priv-key=/k.pem,sign-method=RS256,ttl=10m ETCD_BASE_DIR=/b ETCD_BIN_DIR=/b ETCD_VOLUME_DIR=/v ETCD_TMP_DIR=/t ETCD_CONF_DIR=/c
			ETCD_DEFAULT_CONF_DIR=/c ETCD_CONF_FILE=/c/etcd.yaml ETCD_NEW_MEMBERS_ENV_FILE=/n ETCD_DAEMON_USER=etcd ETCD_DAEMON_GROUP=etcd ETCD_SNAPSHOTS_DIR=/s
			ETCD_SNAPSHOT_HISTORY_LIMIT=1 ETCD_INIT_SNAPSHOTS_DIR=/i ETCD_INIT_SNAPSHOT_FILENAME= ETCD_PREUPGRADE_START_DELAY= ETCD_DISABLE_PRESTOP=no
			ETCD_DISABLE_STORE_MEMBER_ID=no ETCD_ACTIVE_ENDPOINTS=a:2379 ETCD_AUTO_TLS=false ETCD_CLIENT_CERT_AUTH=false ETCD_PEER_AUTO_TLS=false ETCD_CERT_FILE=
			ETCD_EXTRA_AUTH_FLAGS= ETCD_PORT=tcp://10.0.0.9:2379 ETCD_SERVICE_HOST=10.0.0.9 ETCD_SERVICE_PORT_CLIENT=2379 ETCD_PORT_2380_TCP_PORT=2380`,
	} {
		if _, err := load(line, inPlace); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
