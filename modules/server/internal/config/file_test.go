package config

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func sample(t testing.TB) string {
	contents, err := os.ReadFile("testdata/member.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(contents)
}

func loadFile(t *testing.T, contents, line string) (Invocation, error) {
	path := filepath.Join(t.TempDir(), "rung.yaml")
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	return load("ETCD_CONFIG_FILE="+path+" "+line, newest)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	original := sample(t)
	want, err := loadFile(t, original, "")
	expectEqual(t, err, nil)
	expectEqual(t, want.Warnings, nil)
	expectEqual(t, want.Config.HeartbeatInterval, 50*time.Millisecond)
	expectEqual(t, want.Config.WatchProgressNotifyInterval, 5*time.Second)
	expectEqual(t, want.Config.AutoCompaction.Period, time.Hour)
	expectEqual(t, want.Config.ClientTLS.ClientCertAuth, true)
	expectEqual(t, want.Config.PeerTLS.AllowedCNs, []string{"infra1", "infra2", "infra3"})

	var wide []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + original)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(original) }
	for name, contents := range map[string]string{
		"Notepad":            "\uFEFF" + edit("\n", "\r\n"),
		"PowerShell":         string(wide),
		"document markers":   "---\n" + original + "---\n",
		"quoting":            edit("20000", `"20000"`, `"1"`, "1", "auth: true", "auth: 'yes'"),
		"units":              edit("5000000000", "5s", "1500", "1.5s", "8589934592", "8Gi"),
		"Helm":               edit("8589934592", "8.589934592e+09"),
		"sequence":           edit("https://127.0.0.1:2379,", "\n  - https://127.0.0.1:2379/\n  - "),
		"comma string":       edit("[infra1, infra2, infra3]", "infra1, infra2, infra3,"),
		"block":              edit("infra1=", "|\n  infra1=", ",infra", "\n  infra"),
		"mappings":           edit("InitialCorruptCheck=true", "{InitialCorruptCheck: true}", "infra1=", "\n  infra1: ", ",infra2=", "\n  infra2: ", ",infra3=", "\n  infra3: "),
		"TLS at top level":   edit("  client-cert-auth", "client-cert-auth"),
		"anchor":             edit("name: infra1", "name: &me infra1", "[infra1,", "[*me ,"),
		"blanks and repeats": original + "wal-dir:\ncors: ''\nproxy: 'off'\ndiscovery: ~\nname: infra1\n",
		"blanks filled in":   "data-dir:\nname: ''\nclient-transport-security:\n  cert-file:\n" + original + "name:\nlog-outputs: [stderr]\n",
		"a section in parts": edit("  client-cert-auth: true\n", "") + "client-transport-security:\n  client-cert-auth: true\n",
	} {
		t.Run(name, func(t *testing.T) {
			got, err := loadFile(t, contents, "")
			expectEqual(t, err, nil)
			expectEqual(t, got, want)
		})
	}
	for contents, name := range map[string]string{"name: y": "y", "name: 1.10": "1.10", `{"name":"json"}`: "json"} {
		got, err := loadFile(t, contents, "")
		expectEqual(t, err, nil)
		expectEqual(t, got.Config.Name, name)
	}
}

func TestBadFiles(t *testing.T) {
	for contents, complaint := range map[string]string{
		"name: a\ndata_dir: d":                                  `rung.yaml:2: unknown key "data_dir" (did you mean data-dir?)`,
		"client-transport-securty: {}":                          "did you mean client-transport-security?",
		"name:\u00a0a":                                          "non-breaking",
		"name:\u00a0a\ndata-dir: d":                             "non-breaking",
		"peer-transport-security:\n  client-cert-auht: hunter2": "did you mean client-cert-auth?",
		"peer-transport-security:\n  data-dir: d":               "top level",
		"allowed-cn: a":                                         "indent it under",
		"client-transport-security: true":                       "must hold",
		"name: a\nname: b":                                      "different values",
		"cors: [a]\ncors: [b]":                                  "different values",
		"x: {a: b}\nx: {a: c}":                                  "different values",
		"name: [a]":                                             "expected one value",
		"name: a\n---\nname: b":                                 "second YAML document",
		"ETCD_NAME=a":                                           "belongs in the environment",
		"peer-transport-security:\n\tauto-tls: true":            "not tabs",
		"# nothing yet":                                         "holds no settings",
		"```yaml\nname: a\n```":                                 "remove the ```",
		"// a member\nname: a":                                  "not //",
		"cors: *":                                               "in quotes",
		"name: caf\xe9":                                         "save the file as UTF-8",
		"config-file: other.yaml":                               "only on the command line",
		"name: a\n<<: b":                                        "map merge requires",
		"a: &a {<<: *a}\n<<: *a":                                "contains itself",
		"x: [" + strings.Repeat("{a: b},", maxKeys) + "]":       "more than 1000 keys",
		"discovery-password: *hunter2":                          "in quotes",
		"proxy: on":                                             "refused",
		"cors: &a [*a]":                                         "nests too deeply",
		"cors: " + strings.Repeat("[", 100_000):                 "depth",
		strings.Repeat("#\n", maxFileSize):                      "larger than 1 MiB",
		"cors: [&a " + strings.Repeat("x", 50_000) + strings.Repeat(",*a", 100) + "]": "expand",
	} {
		_, err := loadFile(t, contents, "")
		expectError(t, contents, err, complaint)
	}
	_, err := load("--config-file=testdata/missing", newest)
	expectError(t, "a missing file", err, "no such file")
}

func TestFileReplacesFlagsAndVariables(t *testing.T) {
	got, err := loadFile(t, "name: file\nbackend: pebble", "ETCD_DATA_DIR=d --name=flag --backend=bbolt --check-config")
	expectEqual(t, err, nil)
	expectEqual(t, []string{got.Config.Name, got.Config.DataDir, got.Config.Backend}, []string{"file", "d", "bbolt"})
	expectEqual(t, got.Action, Check)
	expectEqual(t, len(got.Warnings), 1)

	_, err = loadFile(t, "name: file", "--client-cert-auth")
	expectError(t, "a protective flag", err, "--client-cert-auth would be ignored")
}

func TestKeysThatEtcdIgnoresAreWarnings(t *testing.T) {
	for contents, want := range map[string]string{
		"snapshot-cuont: 1":          "did you mean snapshot-count?",
		"x-owner: {team: hunter2}":   `"x-owner" is ignored`,
		"grpc-keepalive-timeout: 20": "means 20ns",
	} {
		got, err := loadFile(t, contents, "")
		expectEqual(t, err, nil)
		expectEqual(t, got.Config, mustLoad(t, "").Config)
		if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], want) || strings.Contains(got.Warnings[0], "hunter2") {
			t.Errorf("%q: got %q, want %q", contents, got.Warnings, want)
		}
	}
}

// servingTLS gives the settings of client TLS something to protect.
const servingTLS = "auto-tls: true\nlisten-client-urls: https://localhost:2379\n"

func TestMergeKeys(t *testing.T) {
	const trust = "x-trust: &trust {trusted-ca-file: ca.crt, client-cert-auth: true, allowed-cn: &names [a, b]}\n"
	for contents, wantCA := range map[string]string{
		"client-transport-security: *trust":                                        "ca.crt",
		"client-transport-security:\n  <<: *trust":                                 "ca.crt",
		"client-transport-security:\n  trusted-ca-file: own.crt\n  <<: *trust":     "own.crt",
		"client-transport-security:\n  <<: [{trusted-ca-file: first.crt}, *trust]": "first.crt",
		"<<: {client-transport-security: {<<: *trust, allowed-cn: *names}}":        "ca.crt",
	} {
		got, err := loadFile(t, servingTLS+trust+contents, "")
		expectEqual(t, err, nil)
		expectEqual(t, got.Config.ClientTLS.TrustedCAFile, wantCA)
		expectEqual(t, got.Config.ClientTLS.ClientCertAuth, true)
		expectEqual(t, got.Config.ClientTLS.AllowedCNs, []string{"a", "b"})
	}
}

func TestProtectionIsNeverDroppedWithAWarning(t *testing.T) {
	for _, tc := range []struct{ contents, line, complaint string }{
		{"ca-file: ca.crt", "", "use trusted-ca-file"},
		{"client-transport-security:\n  ca-file: ca.crt", "", "use trusted-ca-file"},
		{"peer-ca-file: ca.crt\ntrusted-ca-file: ca.crt", "", "the peers' trusted-ca-file"},
		{"peer-transport-security:\n  peer-client-cert-auth: true", "", "the key is client-cert-auth"},
		{"tls:\n  client-cert-auth: true", "", `under the unknown key "tls"`},
		{"x-trust: &unused {allowed-cn: [a]}", "", "allowed-cn would be ignored"},
		{"etcd:\n  member:\n    data-dir: d", "", "data-dir would be ignored"},
		{"corrupt-check-time: 300", "", "means 300ns"},
		{"bcrypt-cost: 32", "", "out of range"},
		{"client-cert-auth: false", "--client-cert-auth", "has another value"},
		{"tls-min-version: TLS1.2", "ETCD_TLS_MIN_VERSION=TLS1.3", "has another value"},
		{"name: a", "--force-new-cluster", "move the setting into the file"},
		{"name: a", "--ca-file=ca.crt", "would protect nothing"},
		{"name: a", "ETCD_CLIENT_CERT_AUHT=true", "did you mean ETCD_CLIENT_CERT_AUTH?"},
		{"name: a", "ETCD_DATADIR=hunter2", "did you mean ETCD_DATA_DIR?"},
	} {
		_, err := loadFile(t, tc.contents, tc.line)
		expectError(t, tc.contents+" "+tc.line, err, tc.complaint)
	}

	// Nothing is lost where the protection is there anyway, or nothing like it was meant.
	for _, tc := range []struct{ contents, line string }{
		{servingTLS + "ca-file: ca.crt\ntrusted-ca-file: ca.crt", ""},
		{"peer-transport-security:\n  peer-client-cert-auth: false", ""},
		{"cipher-suites: [TLS_AES_128_GCM_SHA256, TLS_RSA_WITH_AES_256_GCM_SHA384]", "--cipher-suites=TLS_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_256_GCM_SHA384"},
		{servingTLS + "client-cert-auth: true\ntrusted-ca-file: ca.crt", "ETCD_CLIENT_CERT_AUTH=false"},
		{"data-dir: d", "ETCD_DATADIR=d ETCD_PORT=tcp://h:1 ETCD_CERT_DIR=d ETCD_CONF_FILE=f ETCD_CA_CERT=c ETCD_INITIAL_CLUSTER_SIZE=3"},
	} {
		if _, err := loadFile(t, tc.contents, tc.line); err != nil {
			t.Errorf("%q %s: %v", tc.contents, tc.line, err)
		}
	}
}

func TestAnIgnoredInitialSettingStopsOnlyAFirstStart(t *testing.T) {
	for _, line := range []string{
		"--initial-cluster-state=existing", "ETCD_INITIAL_CLUSTER=a=http://h:1", "ETCD_INITIAL_CLUSTER_STAT=existing", "--discovery-token=t",
	} {
		got, err := loadFile(t, "name: a", line)
		expectEqual(t, err, nil)
		origin, _, _ := strings.Cut(line, "=")
		expectError(t, line, got.Config.CheckBootstrap(), origin)
	}
}

func TestADataDirectoryBesideAFile(t *testing.T) {
	for _, tc := range []struct{ contents, withData, want, complaint string }{
		{contents: "name: a", want: "unit"},
		{contents: "name: a", withData: "unit", want: "unit"},
		{contents: "name: a", withData: "a.rung", want: "a.rung"},
		{contents: "name: a", withData: "a.rung unit", complaint: "a.rung hold a member's data"},
		{contents: "data-dir: file", want: "file"},
		{contents: "data-dir: file", withData: "file unit", want: "file"},
		{contents: "data-dir: ./unit", withData: "unit", want: "./unit"},
		{contents: "data-dir: file", withData: "unit", complaint: "file, which holds none"},
	} {
		t.Chdir(t.TempDir())
		expectEqual(t, os.Mkdir("a.rung", 0o700), nil)
		for dir := range strings.FieldsSeq(tc.withData) {
			expectEqual(t, os.MkdirAll(filepath.Join(dir, "member"), 0o700), nil)
		}
		got, err := loadFile(t, tc.contents, "ETCD_DATA_DIR=unit")
		if tc.complaint != "" {
			expectError(t, tc.contents, err, tc.complaint)
		} else {
			expectEqual(t, err, nil)
			expectEqual(t, got.Config.DataDir, tc.want)
		}
	}
}

func TestTheCheckDescribesTheSettingsInEffect(t *testing.T) {
	got, err := loadFile(t, sample(t), "--check-config --backend=bbolt")
	expectEqual(t, err, nil)
	for _, line := range []string{"backend: bbolt # --backend\n", "max-txn-ops: 128 # default\n", "\nclient-cert-auth: true # "} {
		if !strings.Contains(got.Settings, line) {
			t.Errorf("%q is missing from\n%s", line, got.Settings)
		}
	}
	again, err := loadFile(t, got.Settings, "")
	expectEqual(t, err, nil)
	got.Config.PeerTLS.ClientCertAuth = true // the CA file implies it
	expectEqual(t, again.Config, got.Config)

	described := mustLoad(t, `--check-config --name=#a: --max-learners=5000 --discovery-token=hunter2 --discovery-user=u:hunter2
		--discovery-endpoints=https://u:hunter2@h:1 --discovery-password=hunter2 --discovery-auth-token=hunter2 --discovery=https://h/hunter2`).Settings
	if strings.Contains(described, "hunter2") || !strings.Contains(described, "data-dir: '#a:.rung' # derived") || !strings.Contains(described, "max-learners: 1000 ") {
		t.Errorf("a secret is shown, or a value is not the one in effect:\n%s", described)
	}
}

func FuzzFile(f *testing.F) {
	f.Add([]byte(sample(f)))
	f.Add([]byte("a: &a {name: x}\n<<: [*a, {cors: b}]"))
	f.Add([]byte("cors: &a {b: *a}\n? [x]\n: y"))
	f.Fuzz(func(_ *testing.T, contents []byte) {
		l := newLoader(oldest)
		l.applyAll(l.expandGates(l.parseFile("rung.yaml", contents)))
		l.checkRequirements()
		l.derive()
		l.validate()
		_ = l.CheckBootstrap()
		_, _ = l.describe()
	})
}
