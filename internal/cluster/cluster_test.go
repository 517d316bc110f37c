package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The test binary doubles as a member, whose behaviour this variable names.
const roleVariable = "CLUSTER_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "":
		os.Exit(m.Run())
	case "refuse":
		fmt.Println("refusing")
		os.Exit(3)
	case "panic":
		fmt.Println("panic: recovered, but logged")
	case "trip":
		_ = os.Remove(os.Getenv("RUNG_FAILPOINT_FILE"))
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "parent":
		child := Command{Path: os.Args[0], Args: os.Args[1:], Env: []string{roleVariable + "=chat"}, Log: "child.log"}
		_, _ = child.Start()
	case "chat":
		chat()
	}
	time.Sleep(time.Minute)
}

// chat logs what peers send it, and keeps greeting each of them.
func chat() {
	flags := map[string]string{}
	for _, arg := range os.Args[1:] {
		name, value, _ := strings.Cut(strings.ReplaceAll(arg, "http://", ""), "=")
		flags[name] = value
	}
	listener, _ := net.Listen("tcp", flags["--listen-peer-urls"])
	for peer := range strings.SplitSeq(flags["--initial-cluster"], ",") {
		_, address, _ := strings.Cut(peer, "=")
		go func() {
			for ; ; time.Sleep(5 * time.Millisecond) {
				conn, err := net.Dial("tcp", address)
				for ; err == nil; time.Sleep(5 * time.Millisecond) {
					_, err = fmt.Fprintln(conn, "from", flags["--name"], time.Now().UnixNano())
				}
			}
		}()
	}
	for {
		conn, _ := listener.Accept()
		go func() {
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Println(lines.Text())
			}
		}()
	}
}

func fake(t *testing.T, role string, size int, proxies bool) (*Cluster, context.Context) {
	t.Helper()
	self, err := os.Executable()
	ok(t, err)
	settings := Settings{Binary: Binary(self), Env: []string{roleVariable + "=" + role}}
	c, err := New(Config{Dir: t.TempDir(), Members: slices.Repeat([]Settings{settings}, size), Proxies: proxies})
	ok(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(func() { cancel(); _ = c.Close() })
	return c, ctx
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func awaitTrue(ctx context.Context, t *testing.T, c *Cluster, what string, holds func() bool) {
	t.Helper()
	ok(t, c.Await(ctx, what, func(context.Context) error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	}))
}

func TestUnaskedExitEndsWaitsAndIsRemembered(t *testing.T) {
	c, ctx := fake(t, "refuse", 1, false)
	wantError(t, c.Start(ctx), "m1 exited unasked: exit status 3\n\trefusing")
	m := c.Members()[0]
	m.Env = []string{roleVariable + "=idle"}
	ok(t, m.Start())
	wantError(t, c.Close(), "exited unasked")
}

func TestExpectedExitsAreNoFaults(t *testing.T) {
	c, ctx := fake(t, "refuse", 1, false)
	m := c.Members()[0]
	for range 2 {
		exit, err := m.StartRefused(ctx)
		if err != nil || exit.Code != 3 || exit.Output != "refusing\n" {
			t.Fatalf("got %+v, %v", exit, err)
		}
	}

	m.Env = []string{roleVariable + "=trip"}
	for range 2 {
		ok(t, m.Arm(RaiseOpened))
		ok(t, m.Start())
		if exit, err := m.AwaitExit(ctx); err != nil || exit.Signal != syscall.SIGKILL || !m.Tripped() {
			t.Fatalf("got %+v, %v, tripped %t", exit, err, m.Tripped())
		}
	}

	m.Env = []string{roleVariable + "=idle"}
	ok(t, m.Start())
	wantError(t, m.Wipe(), "is running")
	m.Pause()
	ok(t, m.Stop(ctx))
	ok(t, m.Start())
	m.Kill()
	ok(t, c.Close())
}

func TestKillWithoutFailpointIsAFault(t *testing.T) {
	c, ctx := fake(t, "trip", 1, false)
	wantError(t, c.Start(ctx), "exited unasked: signal: killed")
}

func TestLoggedPanicIsAFault(t *testing.T) {
	c, ctx := fake(t, "panic", 1, false)
	m := c.Members()[0]
	ok(t, m.Start())
	awaitTrue(ctx, t, c, "the log", func() bool { return m.Log() != "" })
	wantError(t, c.Close(), "m1.log holds a panic")
}

func TestChildDiesWithItsParent(t *testing.T) {
	if !CanPartition {
		t.Skip("needs Linux")
	}
	c, ctx := fake(t, "parent", 1, false)
	m := c.Members()[0]
	ok(t, m.Start())
	var conn net.Conn
	ok(t, c.Await(ctx, "the child to listen", func(context.Context) (err error) {
		conn, err = net.Dial("tcp", m.peerPort.address)
		return err
	}))
	defer func() { _ = conn.Close() }()
	child := m.Child()
	if !Exists(child) || child == m.PID() {
		t.Fatalf("the child of %d is given as %d", m.PID(), child)
	}
	m.Kill()
	awaitTrue(ctx, t, c, "the child to end", func() bool { return !Exists(child) })
	ok(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the child outlived its parent")
	}
}

func TestSignalChildLeavesItsParent(t *testing.T) {
	if !CanPartition {
		t.Skip("needs Linux")
	}
	c, ctx := fake(t, "parent", 1, false)
	m := c.Members()[0]
	ok(t, m.Start())
	awaitTrue(ctx, t, c, "a child to kill", func() bool { return m.SignalChild(syscall.SIGKILL) })
	awaitTrue(ctx, t, c, "the child to end", func() bool { return m.Child() == 0 })
	if m.SignalChild(syscall.SIGKILL) || !m.Running() {
		t.Error("the signal has reached another process")
	}
}

func TestBlockHoldsOneDirection(t *testing.T) {
	if !CanPartition {
		t.Skip("needs Linux")
	}
	c, ctx := fake(t, "chat", 3, true)
	m1, m2, m3 := c.Member("m1"), c.Member("m2"), c.Member("m3")
	ok(t, c.Block(m1, m2))
	for _, m := range c.Members() {
		ok(t, m.Start())
	}
	hears := func(listener, speaker *Member) func() bool {
		return func() bool { return strings.Count(listener.Log(), "from "+speaker.Name) >= 20 }
	}
	awaitTrue(ctx, t, c, "the other direction", hears(m1, m2))
	awaitTrue(ctx, t, c, "another sender", hears(m2, m3))
	awaitTrue(ctx, t, c, "another receiver", hears(m3, m1))
	if strings.Contains(m2.Log(), "from m1") {
		t.Fatal("m2 heard m1 through the partition")
	}
	c.Heal()
	awaitTrue(ctx, t, c, "the healed link", hears(m2, m1))
}

func TestReservedPortIsFreeOnlyForItsOwner(t *testing.T) {
	p, err := reservePort()
	ok(t, err)
	defer p.release()
	if rival, err := net.ListenPacket("udp4", p.address); err == nil {
		_ = rival.Close()
		t.Error("the port could be reserved twice")
	}
	ok(t, probe(p.address))
}

func TestFingerprintSeesOneByte(t *testing.T) {
	c, _ := fake(t, "idle", 1, false)
	m := c.Members()[0]
	ok(t, os.MkdirAll(m.DataDir(), 0o700))
	fingerprint := func(content string) map[string]string {
		ok(t, os.WriteFile(filepath.Join(m.DataDir(), "file"), []byte(content), 0o600))
		entries, err := m.Fingerprint()
		ok(t, err)
		return entries
	}
	if first := fingerprint("a"); !maps.Equal(first, fingerprint("a")) || maps.Equal(first, fingerprint("b")) {
		t.Error("fingerprints do not follow content")
	}
}

func TestBinaries(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{"3.10/rung", "3.9/etcd", "narrow/rung", "3.8/other"} {
		ok(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o700))
		ok(t, os.WriteFile(filepath.Join(dir, path), nil, 0o600))
	}
	if got := Binaries(dir).Releases(); !slices.Equal(got, []Release{"3.9", "3.10"}) {
		t.Errorf("got %v", got)
	}
	_, err := Binaries(dir).Release("3.8")
	wantError(t, err, "no server binary")
}

func TestReleasesOfOneSeries(t *testing.T) {
	for reported, want := range map[string]Release{"3.4.0": "3.4", "3.4.31": "3.4", "3.7.0": "3.7.0", "3.7.100": "3.7.100", "3.7.4": "3.7", "not_decided": ""} {
		if got := ReleaseOf(reported); got != want {
			t.Errorf("ReleaseOf(%q) = %q, want %q", reported, got, want)
		}
	}

	// As in the first release's layout, the directory 3.7 holds 3.7.0.
	dir := Binaries(t.TempDir())
	for name, reports := range map[string]string{"3.6": "3.6.0", "3.6.0": "3.6.0", "3.7": "3.7.0", "3.7.100": "3.7.100"} {
		ok(t, os.Mkdir(filepath.Join(string(dir), name), 0o700))
		ok(t, os.WriteFile(filepath.Join(string(dir), name, "rung"), []byte("#!/bin/sh\necho rung Version: "+reports), 0o700))
	}
	if got := dir.Releases(); !slices.Equal(got, []Release{"3.6", "3.7.0", "3.7.100"}) {
		t.Errorf("got %v", got)
	}
	binary, err := dir.Release("3.7.0")
	if want := filepath.Join(string(dir), "3.7", "rung"); err != nil || string(binary) != want {
		t.Errorf("got %s, %v; want %s", binary, err, want)
	}
}
