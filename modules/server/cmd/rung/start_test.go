package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server"
)

// These tests are here because package server links no engine.

// embedded describes a member whose data and sockets are in dir.
func embedded(dir string, flags ...string) server.Config {
	return server.Config{Engines: engines, Flags: append([]string{
		"--name=a",
		"--data-dir=" + filepath.Join(dir, "data"),
		"--listen-client-urls=unix://" + filepath.Join(dir, "clients"),
		"--listen-peer-urls=unix://" + filepath.Join(dir, "peers"),
		"--log-outputs=" + filepath.Join(dir, "log"),
		"--heartbeat-interval=25", "--election-timeout=250",
	}, flags...)}
}

// shortDir is t.TempDir with a path that is short enough for a socket.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rung")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func start(t *testing.T, config server.Config) *server.Server {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // which must not stop the member
	member, err := server.Start(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = member.Stop() })
	return member
}

func expectAnswer(t *testing.T, dir, path, body, want string) {
	t.Helper()
	if answer, err := ask(dir, http.MethodPost, path, body); err != nil || !strings.Contains(answer, want) {
		t.Fatalf("%s answered %q, %v; want %s in it", path, answer, err, want)
	}
}

func TestStartServesUntilStopAndKeepsItsData(t *testing.T) {
	t.Setenv("ETCD_NAME", "a conflict, if the environment were read")
	for _, backend := range engines.Backends {
		for _, consensus := range engines.Consensus {
			t.Run(fmt.Sprintf("%s+%s", backend.Name(), consensus.Name()), func(t *testing.T) {
				dir := shortDir(t)
				member := start(t, embedded(dir, "--backend="+string(backend.Name()), "--consensus="+string(consensus.Name())))
				expectAnswer(t, dir, "/v3/kv/put", `{"key":"aw==","value":"dg=="}`, `"revision":"2"`)
				if err := errors.Join(member.Stop(), member.Stop()); err != nil {
					t.Fatal(err)
				}
				<-member.Done()
				if answer, err := ask(dir, http.MethodGet, "/livez", ""); err == nil {
					t.Fatalf("a stopped member answered %q", answer)
				}

				start(t, embedded(dir))
				expectAnswer(t, dir, "/v3/kv/range", `{"key":"aw=="}`, `"value":"dg=="`)
			})
		}
	}
}

func TestStartSaysWhyItCannot(t *testing.T) {
	taken := shortDir(t)
	start(t, embedded(taken))
	for want, config := range map[string]server.Config{
		"backend":      {Flags: embedded(shortDir(t)).Flags},
		"--data-dri":   embedded(shortDir(t), "--data-dri=x"),
		"unheard-of":   embedded(shortDir(t), "--backend=unheard-of"),
		"do not start": embedded(shortDir(t), "--check-config"),
		"in use":       embedded(shortDir(t), "--data-dir="+filepath.Join(taken, "data")),
	} {
		member, err := server.Start(t.Context(), config)
		if err == nil {
			err = member.Stop()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	expectAnswer(t, taken, "/v3/kv/put", `{"key":"aw=="}`, `"revision":"2"`)
}

func TestAnAbandonedStartReleasesItsSockets(t *testing.T) {
	dir := shortDir(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	// With a second member that never comes, it waits for a leader.
	peers := "--initial-cluster=a=unix://" + filepath.Join(dir, "peers") + ",b=unix://" + filepath.Join(dir, "absent")
	if _, err := server.Start(ctx, embedded(dir, peers)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	if err := os.RemoveAll(filepath.Join(dir, "data")); err != nil {
		t.Fatal(err)
	}
	start(t, embedded(dir))
	expectAnswer(t, dir, "/v3/kv/put", `{"key":"aw=="}`, `"revision":"2"`)
}

func TestOneProcessHoldsTwoReleases(t *testing.T) {
	dirs := map[string]string{"3.5.0": shortDir(t), "3.6.0": shortDir(t)}
	for release, dir := range dirs {
		config := embedded(dir)
		config.Release = version.MustParse(release)
		start(t, config)
	}
	for release, dir := range dirs {
		if answer, err := ask(dir, http.MethodGet, "/version", ""); err != nil || !strings.Contains(answer, `"etcdcluster":"`+release) {
			t.Errorf("the member of release %s answered %q, %v", release, answer, err)
		}
	}

	config := embedded(shortDir(t))
	config.Release = version.MustParse("3.3.0")
	if _, err := server.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "cannot run as release 3.3.0") {
		t.Errorf("a release that does not exist: %v", err)
	}
}
