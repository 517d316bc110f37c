package config

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/release"
)

const maxPasswordBytes = 4096

// Follow says how to reach the cluster that this one follows. Without URLs there
// is none.
type Follow struct {
	URLs                      URLs
	CAFile, CertFile, KeyFile string
	User, PasswordFile        string
}

func (d *draft) followSettings() []setting {
	f := &d.Follow
	settings := protect([]setting{
		{name: "follow", value: urls(&f.URLs), help: "The client URLs of an etcd or Rung cluster to copy and to take over from."},
		{name: "follow-cacert", value: text(&f.CAFile), help: "The authorities of its certificates. Default: the system's."},
		{name: "follow-cert", value: text(&f.CertFile), help: "The client certificate to show it."},
		{name: "follow-key", value: text(&f.KeyFile), help: "Its key."},
		{name: "follow-user", value: text(&f.User), help: "A user that has the root role there."},
		{name: "follow-password-file", value: text(&f.PasswordFile), help: "A file that holds that user's password."},
	})
	for i := range settings {
		settings[i].own = true
	}
	return settings
}

func (l *loader) validateFollow() {
	f := l.Follow
	files := f.CAFile+f.CertFile+f.KeyFile != ""
	if len(f.URLs) == 0 {
		if files || f.User+f.PasswordFile != "" {
			l.warn("the --follow-* settings have no effect without --follow")
		}
		return
	}
	if !l.has(release.Moves) {
		needed, _ := release.All().Since(release.Moves)
		l.fail("--follow needs release %s or later; once a move has ended, start without it", needed)
	}
	if socket, found := f.URLs.find(isSocket); found {
		l.fail("--follow takes http and https URLs, and not %s", socket)
	}
	if plain, found := f.URLs.find(isPlain); found && files {
		l.fail("--follow has TLS files, but %s would not use them; change it to https", plain)
	}
	if i := slices.IndexFunc(f.URLs.Strings(), func(u string) bool { return slices.Contains(l.AdvertiseClientURLs.Strings(), u) }); i >= 0 {
		l.fail("--follow names %s, which is this member's own client URL", f.URLs.Strings()[i])
	}
	if (f.CertFile == "") != (f.KeyFile == "") {
		l.fail("--follow-cert and --follow-key must be set together")
	}
	if (f.User == "") != (f.PasswordFile == "") {
		l.fail("--follow-user and --follow-password-file must be set together")
	}
}

// Load checks the files, and returns the TLS settings. They are nil without URLs.
func (f Follow) Load(on host.Host, logger *slog.Logger) (*tlsconfig.Source, error) {
	if len(f.URLs) == 0 {
		return nil, nil
	}
	if f.User != "" {
		if _, err := f.Password(); err != nil {
			return nil, err
		}
	}
	return tlsconfig.ForDialing(on, f.CAFile, f.CertFile, f.KeyFile, logger)
}

// Password reads the password file, without the end of its line.
func (f Follow) Password() (string, error) {
	file, err := os.Open(f.PasswordFile)
	if err != nil {
		return "", fmt.Errorf("--follow-password-file: %w", err)
	}
	defer func() { _ = file.Close() }()
	contents, err := io.ReadAll(io.LimitReader(file, maxPasswordBytes+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("--follow-password-file: %w", err)
	case len(contents) > maxPasswordBytes:
		return "", fmt.Errorf("--follow-password-file: %s holds more than %d bytes, and is no password", f.PasswordFile, maxPasswordBytes)
	}
	return strings.TrimRight(string(contents), "\r\n"), nil
}
