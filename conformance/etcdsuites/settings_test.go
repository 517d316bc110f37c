package etcdsuites

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/embed"
)

// settings are values by the names of flags.
type settings map[string]string

// unusual has a value for each flag whose default the help does not give in a form
// that can be typed, and for some that operators set out of the usual range.
var unusual = settings{
	"max-request-bytes": "2147483647", "self-signed-cert-validity": "1000", "bcrypt-cost": "0",
	"auto-compaction-mode": "revision", "auto-compaction-retention": "5m", "feature-gates": "SetMemberLocalAddr=false",
	"log-rotation-config-json": `{"maxsize": 100, "maxage": 0, "maxbackups": 0, "localtime": false, "compress": false}`,
	"log-outputs":              "stderr", "max-concurrent-streams": "4294967295", "logger": "zap",
}

var helpLine = regexp.MustCompile(`(?m)^  --([a-z0-9-]+)(?:[ =]+(?:'([^']*)'|"([^"]*)"|(\S+)))?`)

// everyFlag returns all that a binary's help lists, with its default.
func everyFlag(t *testing.T, etcd string) settings {
	help, err := exec.Command(etcd, "--help").CombinedOutput()
	require.NoError(t, err)
	all := settings{}
	for _, match := range helpLine.FindAllStringSubmatch(string(help), -1) {
		all[match[1]] = match[2] + match[3] + match[4]
		if value, ok := unusual[match[1]]; ok {
			all[match[1]] = value
		}
	}
	require.Greater(t, len(all), 70)
	return all
}

// place returns the settings that put a new member on free ports.
func place(t *testing.T) settings {
	var listeners []io.Closer
	free := func() string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		listeners = append(listeners, listener)
		return "http://" + listener.Addr().String()
	}
	clients, peers := free(), free()
	for _, listener := range listeners {
		require.NoError(t, listener.Close())
	}
	return settings{
		"name": "a", "data-dir": t.TempDir(), "initial-cluster": "a=" + peers, "heartbeat-interval": "10", "election-timeout": "100",
		"listen-client-urls": clients, "advertise-client-urls": clients, "listen-peer-urls": peers, "initial-advertise-peer-urls": peers,
	}
}

// TestSettings starts etcd with every one of its settings at once, from each source,
// and then Rung of the same release.
func TestSettings(t *testing.T) {
	servers := map[string]string{}
	for _, release := range []string{"3.5", "3.6", "3.7"} {
		servers[release] = built(t, "control", release, "etcd")
	}
	if etcd := os.Getenv("RUNG_ETCD_34"); etcd != "" {
		servers["3.4"] = etcd
	}
	for release, etcd := range servers {
		all := everyFlag(t, etcd)
		// etcd refuses both spellings of a flag at once.
		current := maps.Clone(all)
		maps.DeleteFunc(current, func(name, _ string) bool {
			plain, old := strings.CutPrefix(name, "experimental-")
			_, both := all[plain]
			return old && both
		})
		for source, start := range map[string]func(*testing.T, string, settings) *exec.Cmd{"flags": withFlags, "variables": withVariables} {
			t.Run(release+"/"+source, func(t *testing.T) {
				for _, server := range []string{etcd, built(t, "releases", release, "rung")} {
					maps.Copy(current, place(t))
					expectReady(t, start(t, server, current))
				}
			})
		}
		t.Run(release+"/each flag is known", func(t *testing.T) {
			for name := range all {
				output, _ := exec.Command(built(t, "releases", release, "rung"), "--"+name+"=0", "--check-config").CombinedOutput()
				require.NotContains(t, string(output), "unknown flag")
			}
		})
	}

	// Programs that manage etcd write its file by encoding its own structure.
	t.Run("3.7/file", func(t *testing.T) {
		for _, server := range []string{servers["3.7"], built(t, "releases", "3.7", "rung")} {
			output := expectReady(t, exec.Command(server, "--config-file="+encodedConfig(t)))
			require.NotRegexp(t, `unknown key \\"[a-z]`, output)
		}
	})
}

func withFlags(_ *testing.T, server string, s settings) *exec.Cmd {
	cmd := exec.Command(server)
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if s[name] != "" {
			cmd.Args = append(cmd.Args, "--"+name+"="+s[name])
		}
	}
	return cmd
}

func withVariables(_ *testing.T, server string, s settings) *exec.Cmd {
	cmd := exec.Command(server)
	for name, value := range s {
		cmd.Env = append(cmd.Env, "ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
	}
	return cmd
}

// encodedConfig writes every key of etcd's structure, with its default.
func encodedConfig(t *testing.T) string {
	keys := map[string]json.RawMessage{}
	for field, value := range reflect.ValueOf(*embed.NewConfig()).Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			encoded, err := json.Marshal(value.Interface())
			require.NoError(t, err, key)
			keys[key] = encoded
		}
	}
	for name, value := range place(t) {
		if keys[name] = json.RawMessage(value); !json.Valid(keys[name]) {
			keys[name] = fmt.Appendf(nil, "%q", value)
		}
	}
	encoded, err := json.Marshal(keys)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "etcd.json")
	require.NoError(t, os.WriteFile(path, encoded, 0o600))
	return path
}

// readyLine also has the words of etcd 3.4.
var readyLine = regexp.MustCompile("ready to serve client requests|serving client traffic")

// expectReady runs a server until it is ready, and returns its log.
func expectReady(t *testing.T, cmd *exec.Cmd, meanwhile ...func()) string {
	cmd.Dir = t.TempDir()
	if cmd.Env == nil {
		cmd.Env = []string{}
	}
	lines, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGKILL) })
	defer func() {
		stop()
		_ = cmd.Wait() // it was killed
	}()
	var log strings.Builder
	for scanner := bufio.NewScanner(lines); scanner.Scan(); {
		log.WriteString(scanner.Text() + "\n")
		if readyLine.MatchString(scanner.Text()) {
			for _, step := range meanwhile {
				step()
			}
			return log.String()
		}
	}
	t.Fatalf("%s did not start:\n%s", cmd.Path, log.String()[max(0, log.Len()-1000):])
	return ""
}
