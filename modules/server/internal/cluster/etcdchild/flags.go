package etcdchild

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// A Setting is one of the operator's, in the form of a flag.
type Setting struct {
	Name, Value string
	// Spellings are what may precede the value, such as "--name=", in the order to try them.
	Spellings []string
	// Protective says that it is unsafe to run without the setting.
	Protective bool
}

// withheld matches the names of the operator's settings that the child does not get.
var withheld = regexp.MustCompile(`^(` + strings.Join([]string{
	// The member holds the public ports, and enforces these there.
	`listen-.*|socket-reuse-.*|cors|host-whitelist|enable-grpc-gateway`,
	`cert-file|key-file|trusted-ca-file|auto-tls|client-cert-.*|client-key-file|client-crl-file`,
	// Its clients share connections to the child, on which this limit would hold for all together.
	`max-concurrent-streams`,
	// The member writes the log.
	`log-outputs|log-level|debug|enable-log-rotation|log-rotation-config-json`,
	// etcd reads these only without data, and every secret is among them.
	`initial-cluster.*|discovery.*|proxy.*`,
	// These are keys that etcd ignores.
	`ca-file|peer-ca-file|grpc-additional-server-options`,
	// The child gets these in another form.
	`data-dir|advertise-client-urls|initial-advertise-peer-urls|force-new-cluster`,
}, "|") + `)$`)

// operatorFlags returns the flags that follow from the operator's settings, each as the binary spells it.
func operatorFlags(cfg Config) ([]string, error) {
	var settings []Setting
	for _, s := range cfg.Settings {
		if withheld.MatchString(s.Name) {
			continue
		}
		var err error
		if s.Value, err = withAbsolutePaths(s.Name, s.Value); err != nil {
			return nil, fmt.Errorf("--%s: %w", s.Name, err)
		}
		settings = append(settings, s)
	}
	flags, err := spell(cfg.Binary, settings, cfg.Environ, cfg.Logger)
	if len(cfg.Joins) > 0 {
		flags = append(flags, "--initial-cluster="+strings.Join(cfg.Joins, ","))
	}
	return append(flags,
		"--advertise-client-urls="+strings.Join(cfg.ClientURLs, ","),
		"--initial-advertise-peer-urls="+strings.Join(cfg.PeerURLs, ","),
		"--initial-cluster-state=existing", // an etcd that finds no log must fail, and not found a cluster
		"--enable-grpc-gateway=false",
		"--log-outputs=stderr",
		"--log-level="+logLevel(cfg.LogLevel),
	), err
}

// logLevel is never above warn, the level at which etcd says that it has been removed.
func logLevel(wanted slog.Level) string {
	return strings.ToLower(min(max(wanted, slog.LevelDebug), slog.LevelWarn).String())
}

// withAbsolutePaths is needed because the child runs in the directory of its sockets.
func withAbsolutePaths(name, value string) (_ string, err error) {
	switch {
	case name == "wal-dir" || strings.HasSuffix(name, "-file"):
		return absolute(value)
	case name == "auth-token":
		options := strings.Split(value, ",")
		for i, option := range options {
			if key, path, _ := strings.Cut(option, "="); path != "" && (key == "pub-key" || key == "priv-key") {
				if path, err = absolute(path); err != nil {
					return "", err
				}
				options[i] = key + "=" + path
			}
		}
		return strings.Join(options, ","), nil
	}
	return value, nil
}

// absolute is not filepath.Abs, which would go up from $PWD for "..", although that may be a link.
func absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	here, err := syscall.Getwd()
	return filepath.Join(here, path), err
}

// spell asks the binary which spellings it takes. Flags come and go between patches too,
// and etcd's help text leaves some out.
func spell(b Binary, settings []Setting, environ []string, logger *slog.Logger) ([]string, error) {
	for {
		flags := make([]string, len(settings))
		for i, s := range settings {
			flags[i] = s.Spellings[0] + s.Value
		}
		output, err := askVersion(b.Path, flags, environ)
		if err == nil {
			return flags, nil
		}
		complaint, _, _ := strings.Cut(output, "\n")
		i := slices.IndexFunc(flags, func(flag string) bool { return complainsOf(complaint, flag) })
		if i < 0 {
			return nil, fmt.Errorf("etcd %s at %s refuses its flags: %w", b.Version, b.Path, withOutput(err, output))
		}
		switch s := &settings[i]; {
		case len(s.Spellings) > 1:
			s.Spellings = s.Spellings[1:]
		case s.Protective:
			return nil, fmt.Errorf("etcd %s at %s cannot take the setting %s (%s), and it is unsafe to run without; remove the setting, or set --etcd-binary to an etcd that has it",
				b.Version, b.Path, s.Name, complaint)
		default:
			logger.Warn("etcd runs without a setting that it cannot take", "setting", s.Name, "etcd-version", b.Version, "reason", complaint)
			settings = slices.Delete(settings, i, i+1)
		}
	}
}

// complainsOf reports whether a message of Go's flag package is about flag, which is --NAME=VALUE.
func complainsOf(complaint, flag string) bool {
	name, value, _ := strings.Cut(flag[1:], "=")
	return complaint == "flag provided but not defined: "+name ||
		strings.HasPrefix(complaint, fmt.Sprintf("invalid value %q for flag %s:", value, name)) ||
		strings.HasPrefix(complaint, fmt.Sprintf("invalid boolean value %q for %s:", value, name))
}

// childEnviron leaves out what systemd meant for the member's own process. The result is
// not nil, which would stand for that process's whole environment.
func childEnviron(environ []string) []string {
	return slices.DeleteFunc(append([]string{}, environ...), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC"}, name)
	})
}
