package config

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

func TestMistakesInBackupAreNamed(t *testing.T) {
	dir := t.TempDir()
	expectEqual(t, os.Mkdir(dir+"/data", 0o700), nil)
	expectEqual(t, os.Symlink(dir+"/data", dir+"/link"), nil)
	const plain = "--backup-unencrypted --backup-to="
	for args, want := range map[string]string{
		"--backup-to=s3://bucket":                              "`rung backup keygen` makes; to back up without encryption, set --backup-unencrypted",
		plain + "s3://bucket --backup-key-file=key":            "contradict",
		plain + "/var/backups":                                 "write file:///var/backups",
		plain + "s3://id:Hidden@bucket --check-config":         "must not hold credentials",
		plain + "s3://bucket?secret_key=Hidden":                "must not hold credentials",
		plain + "file://DIR/data/copy --data-dir=DIR/data":     "overlap",
		plain + "file://DIR --data-dir=DIR/data":               "overlap",
		plain + "file://DIR/link/copy --data-dir=DIR/data":     "overlap",
		plain + "file://DIR/data --wal-dir=DIR/link":           "--wal-dir",
		"--backup-to=file://DIR --backup-key-file=DIR/the.key": "keep it elsewhere",

		"--backup-key-file=AGE-SECRET-KEY-1Hidden": "the key itself",
		"--backup-retention=7":                     "like 7d or 7h",
		"--backup-retention=0":                     "the least is 1s",
		"--backup-retention=999ms":                 "the least is 1s",
		"--backup-retention=1w":                    "7d",
		"--backup-retention=1.000d":                "is not a time",
		"--backup-retention=999999d":               "290 years",
		"--backup-hold=-1h":                        "too short",
		"--backup-hold=1d-1h":                      "is not a time",
		"--backup-check-interval=24":               "has no unit",
	} {
		_, err := Load(strings.Fields(strings.ReplaceAll(args, "DIR", dir)), nil, release.Stamped().Has)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "Hidden") {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
	_, err := Load(strings.Fields(plain+"file://"+dir+"/data-copy --data-dir="+dir+"/data"), nil, release.Stamped().Has)
	expectEqual(t, err, nil)
}

func TestBackupAppliesBesideAFileInEveryReleaseAndNeverReachesEtcd(t *testing.T) {
	file := t.TempDir() + "/rung.yaml"
	expectEqual(t, os.WriteFile(file, []byte("backup-retention: 1.5d12h\nbackup-check-interval: 0\n"), 0o600), nil)
	invocation, err := Load([]string{"--config-file=" + file, "--backup-to=s3://bucket/a/"}, []string{"ETCD_BACKUP_KEY_FILE=key"}, func(version.Feature) bool { return false })
	expectEqual(t, err, nil)
	expectEqual(t, invocation.Warnings, nil)
	got := invocation.Config.Backup
	expectEqual(t, got, Backup{To: got.To, KeyFile: "key", Retention: 48 * time.Hour, Hold: time.Hour})
	expectEqual(t, got.To.String(), "s3://bucket/a")
	if etcd := fmt.Sprint(invocation.Config.Etcd); strings.Contains(strings.ToLower(etcd), "backup") {
		t.Errorf("etcd gets %s", etcd)
	}
}

func TestBackupSettingsWithoutAURLWarn(t *testing.T) {
	invocation, err := Load(strings.Fields("--backup-to= --backup-key-file=key --backup-retention=30d"), nil, release.Stamped().Has)
	expectEqual(t, err, nil)
	expectEqual(t, invocation.Warnings, []string{"--backup-key-file has no effect without --backup-to", "--backup-retention has no effect without --backup-to"})
}

func FuzzParseDays(f *testing.F) {
	for _, text := range []string{"7d", "1.5d12h", "106751d23h47m17s", "0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if length, ok := parseDays(text); ok && length < 0 && !strings.HasPrefix(text, "-") {
			t.Fatalf("%q overflows to %s", text, length)
		}
	})
}
