package offline

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

func readKeys(t *testing.T, path string, mode os.FileMode) timeline.Keys {
	t.Helper()
	info, err := os.Stat(path)
	if check(t, err); info.Mode() != mode {
		t.Errorf("the key file has the mode %v", info.Mode())
	}
	keys, err := timeline.ReadKeys(path)
	check(t, err)
	return keys
}

func TestKeygenNeverOverwrites(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "key"), filepath.Join(dir, "link")
	stdout := succeed(t, "backup", "keygen", path)
	if mentions(t, stdout, string(readKeys(t, path, 0o600).Current()), keepACopy); strings.Contains(stdout, "SECRET") {
		t.Error("the key was printed")
	}
	check(t, os.Symlink("nowhere", link))
	unchanged(t, dir, func() {
		refuse(t, exitFailure, "--rotate", "backup", "keygen", path)
		refuse(t, exitFailure, "exists", "backup", "keygen", link)
		refuse(t, exitFailure, "no such file", "backup", "keygen", filepath.Join(dir, "missing", "key"))
	})
}

func TestRotationKeepsTheKeysTheOwnerAndTheMode(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "key"), filepath.Join(dir, "link")
	text, former, err := timeline.NewKey()
	check(t, err)
	check(t, os.WriteFile(path, []byte("\ufeff"+strings.TrimSpace(text)), 0o600))
	check(t, os.Chmod(path, 0o440))
	check(t, os.Symlink("key", link))
	owner := os.Geteuid()
	if owner == 0 {
		owner = 1234
		check(t, os.Chown(path, owner, owner))
	}

	stdout := succeed(t, "backup", "keygen", "--rotate", link)
	keys := readKeys(t, path, 0o440)
	mentions(t, stdout, string(keys.Current()))
	var stat syscall.Stat_t
	check(t, syscall.Stat(path, &stat))
	if left, _ := os.ReadDir(dir); keys.Current() == former || !keys.Has(former) || int(stat.Uid) != owner || len(left) != 2 {
		t.Errorf("key %s follows %s, the owner is %d, and the files are %v", keys.Current(), former, stat.Uid, left)
	}
}

func TestARefusedRotationChangesNothing(t *testing.T) {
	dir := t.TempDir()
	key, _, err := timeline.NewKey()
	check(t, err)
	for name, text := range map[string]string{"notes": "no key", "busy": key, "busy.new": "", "full": key + strings.Repeat("\n", 1<<20-len(key))} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for name, says := range map[string]string{"missing": "existing key file", ".": "not a regular file", "notes": "line 1", "busy": "another rotation", "full": "no room"} {
		unchanged(t, dir, func() { refuse(t, exitFailure, says, "backup", "keygen", "--rotate", filepath.Join(dir, name)) })
	}
}
