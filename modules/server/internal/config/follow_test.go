package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

func TestMistakesInFollowAreNamed(t *testing.T) {
	const source = "--follow=https://127.0.0.1:12379 "
	long := filepath.Join(t.TempDir(), "long")
	if err := os.WriteFile(long, make([]byte, maxPasswordBytes+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"--follow=127.0.0.1:12379":                           "is not a URL",
		"--follow=http://root:secret@127.0.0.1:12379":        "must not hold a user or password",
		"--follow=unix:///run/etcd.sock":                     "takes http and https",
		"--follow=http://localhost:2379":                     "own client URL",
		"--follow=http://127.0.0.1:12379 --follow-cacert=ca": "change it to https",
		source + "--follow-cert=cert":                        "--follow-key",
		source + "--follow-user=root":                        "--follow-password-file",
		source + "--follow-cacert=" + long + ".missing":      "long.missing",

		source + "--follow-user=root --follow-password-file=" + long + ".missing": "--follow-password-file",
		source + "--follow-user=root --follow-password-file=" + long:              "is no password",
	} {
		invocation, err := Load(strings.Fields(args), nil, release.Stamped().Has)
		if err == nil {
			_, err = invocation.Config.Follow.Load(host.Host{}, slog.New(slog.DiscardHandler))
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
	if _, err := Load(strings.Fields(source), nil, func(version.Feature) bool { return false }); err == nil || !strings.Contains(err.Error(), "3.7.100") {
		t.Errorf("an older release: %v", err)
	}
}
