// Package rig is what the ecosystem's tests share: the combinations, the
// programs that they need, and clusters that end with a test.
//
// A missing program fails a test and says how to get it. Nothing is skipped.
package rig

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/internal/cluster"
)

// The ends of Rung's window of releases.
const (
	Oldest cluster.Release = "3.4"
	Newest cluster.Release = "3.7"
)

// patience bounds a whole test, so that a wait that never ends says what it
// last saw.
const patience = 5 * time.Minute

// Subject is a kind of server: Rung on two engines, or etcd.
type Subject struct {
	Backend, Consensus string
}

// Etcd is real etcd.
var Etcd = Subject{}

var combinations = func() []Subject {
	all := []Subject{{"pebble", "etcdraft"}}
	for _, backend := range cluster.Backends() {
		for _, module := range cluster.ConsensusModules() {
			if s := (Subject{backend, module}); s != all[0] {
				all = append(all, s)
			}
		}
	}
	return all
}()

// Subjects returns the combinations, the default first. With
// RUNG_SUBJECT=etcd it returns real etcd instead, which tells a fault in a test
// from a fault in Rung.
func Subjects() []Subject {
	if os.Getenv("RUNG_SUBJECT") == "etcd" {
		return []Subject{Etcd}
	}
	return slices.Clone(combinations)
}

// Each runs a subtest for each of [Subjects].
func Each(t *testing.T, test func(*testing.T, Subject)) {
	for _, subject := range Subjects() {
		t.Run(subject.String(), func(t *testing.T) { test(t, subject) })
	}
}

// String names the subject, as its subtests are named.
func (s Subject) String() string {
	if s == Etcd {
		return "etcd"
	}
	return s.Backend + "-" + s.Consensus
}

// Binary returns the subject's server of a release.
func (s Subject) Binary(t *testing.T, release cluster.Release) cluster.Binary {
	t.Helper()
	dir, target := Built(t, "RUNG_BINARIES", "bin/test"), "test-binaries"
	if s == Etcd {
		dir, target = Built(t, "RUNG_CONTROL", "bin/control"), "control"
	}
	binary, err := cluster.Binaries(dir).Release(release)
	if err != nil {
		t.Fatalf("%v: build it with \"make %s\"", err, target)
	}
	return binary
}

// Members returns the settings of count members on a release.
func (s Subject) Members(t *testing.T, count int, release cluster.Release) []cluster.Settings {
	t.Helper()
	return slices.Repeat([]cluster.Settings{{Binary: s.Binary(t, release), Backend: s.Backend, Consensus: s.Consensus}}, count)
}

// Context returns a context that ends with the test, or when the test has
// taken far too long.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// New prepares a cluster that ends with the test. If the test fails, the end of
// each log in the cluster's directory is printed.
func New(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	config.Dir = t.TempDir()
	if len(config.Members) == 1 {
		// A lone member cannot lose an election, and wins its first sooner.
		config.Heartbeat = 10 * time.Millisecond
	}
	c, err := cluster.New(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			PrintLogs(t, filepath.Join(c.Dir(), "m*.log"))
		}
	})
	return c
}

// Start is [New], and waits until the members are ready and have agreed on the
// release that they run.
func Start(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	ctx, c := Context(t), New(t, config)
	require.NoError(t, c.Start(ctx))
	versions, err := c.Members()[0].Versions(ctx)
	require.NoError(t, err)
	require.NoError(t, c.AwaitVersions(ctx, cluster.Versions{Cluster: versions.Binary}))
	return c
}

// PrintLogs prints the end of each file that matches a pattern.
func PrintLogs(t *testing.T, pattern string) {
	const tail = 25
	files, _ := filepath.Glob(pattern)
	for _, file := range files {
		text, _ := os.ReadFile(file)
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		t.Logf("end of %s:\n%s", filepath.Base(file), strings.Join(lines[max(0, len(lines)-tail):], "\n"))
	}
}

// FreeAddress returns an address on loopback on which nothing listens.
func FreeAddress(t *testing.T) *net.TCPAddr {
	t.Helper()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().(*net.TCPAddr)
}
