package etcdchild

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// The test binary plays etcd if fakeVersion is set, and a member that runs it if memberIn is.
const (
	fakeVersion = "FAKE_VERSION"
	// fakeFlags lists the flags that the fake knows, beyond those that every child gets.
	fakeFlags = "FAKE_FLAGS"
	memberIn  = "FAKE_MEMBER_IN"
)

// In the fake's data directory.
const (
	// startsFile gets a line with the flags of each start.
	startsFile = "starts"
	// fateFile, if it exists, is what the fake prints before it exits.
	fateFile = "fate"
	// deafFile makes it ignore SIGTERM.
	deafFile = "deaf"
)

func TestMain(m *testing.M) {
	var err error
	switch {
	case os.Getenv(fakeVersion) != "":
		err = playEtcd()
	case os.Getenv(memberIn) != "":
		var c *Child
		if c, err = newFake(Config{Private: os.Getenv(memberIn), Logger: slog.New(slog.DiscardHandler), Relay: func(slog.Level, []byte) {}}, ""); err == nil {
			err = c.Run(context.Background(), always)
		}
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func playEtcd() error {
	flags := flag.NewFlagSet("etcd", flag.ExitOnError)
	for name := range strings.FieldsSeq(os.Getenv(fakeFlags) + ` data-dir listen-peer-urls listen-client-urls listen-client-http-urls advertise-client-urls
		initial-advertise-peer-urls initial-cluster-state enable-grpc-gateway log-outputs log-level client-cert-auth trusted-ca-file cert-file key-file force-new-cluster`) {
		flags.String(name, "", "")
	}
	flags.Int("max-wals", 0, "")
	onlyVersion := flags.Bool("version", false, "")
	if err := flags.Parse(os.Args[1:]); err != nil || *onlyVersion {
		fmt.Println(os.Getenv(fakeVersion))
		return err
	}
	get := func(name string) string { return flags.Lookup(name).Value.String() }
	starts, err := os.OpenFile(filepath.Join(get("data-dir"), startsFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(starts, os.Args[1:], os.Environ()); err != nil {
		return err
	}
	if fate, err := os.ReadFile(filepath.Join(get("data-dir"), fateFile)); err == nil {
		return errors.New(string(fate))
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if _, err := os.Stat(filepath.Join(get("data-dir"), deafFile)); err == nil {
		signal.Ignore(syscall.SIGTERM)
	}

	pair, badPair := tls.LoadX509KeyPair(get("cert-file"), get("key-file"))
	trusted, badCA := os.ReadFile(get("trusted-ca-file"))
	if err := errors.Join(badPair, badCA); err != nil {
		return err
	}
	secure := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	secure.ClientCAs.AppendCertsFromPEM(trusted)
	if strings.Contains(os.Getenv(fakeFlags), "cipher-suites") {
		secure.MaxVersion, secure.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
	}
	for _, name := range []string{"listen-client-urls", "listen-client-http-urls", "listen-peer-urls"} {
		for address := range strings.SplitSeq(get(name), ",") {
			if err := greetOn(address, name, secure); err != nil {
				return err
			}
		}
	}
	select {
	case <-stop:
		fmt.Println(`{"level":"info","msg":"handed over"}`)
	case <-time.After(time.Minute): // a failed test leaves no process behind
	}
	return nil
}

// greetOn tells each caller the listener's flag, or the name in its certificate.
func greetOn(address, flag string, secure *tls.Config) error {
	u, err := url.Parse(address)
	if err != nil {
		return err
	}
	listener, err := net.Listen("unix", u.Host)
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if u.Scheme == "unix" {
				_, _ = io.WriteString(conn, flag)
			} else if server := tls.Server(conn, secure); server.Handshake() == nil {
				_, _ = io.WriteString(server, server.ConnectionState().PeerCertificates[0].Subject.CommonName)
			}
			_ = conn.Close()
		}
	}()
	return nil
}

func always() bool { return true }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q", err, part)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never happened:", what)
		}
	}
}

// fakeEnviron makes the fake print the line for --version. Under the race detector it exits without the usual pause.
func fakeEnviron(line string) []string {
	return []string{fakeVersion + "=" + line, "GORACE=atexit_sleep_ms=0", "GOCOVERDIR=" + os.Getenv("GOCOVERDIR")}
}

// newFake fills in cfg for a fake that knows the given flags.
func newFake(cfg Config, knows string) (*Child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cfg.Binary, cfg.StopTimeout = Binary{self, "3.6.17"}, time.Minute
	cfg.Environ = slices.Concat(cfg.Environ, fakeEnviron("etcd Version: 3.6.17"), []string{fakeFlags + "=" + knows})
	c, err := New(cfg)
	if err == nil {
		c.timing = timing{steady: time.Hour, firstPause: time.Millisecond, longestPause: 10 * time.Millisecond, predecessor: 30 * time.Second}
	}
	return c, err
}

// A fixture is a child whose etcd is the fake.
type fixture struct {
	*Child
	t   *testing.T
	mu  sync.Mutex
	log strings.Builder
}

// settings turns NAME=VALUE words into settings with one spelling.
func settings(words string) (all []Setting) {
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		all = append(all, Setting{Name: name, Value: value, Spellings: []string{"--" + name + "="}})
	}
	return all
}

func newFixture(t *testing.T, cfg Config, knows string) *fixture {
	t.Helper()
	f := &fixture{t: t}
	if cfg.Private == "" {
		cfg.Private = t.TempDir()
	}
	cfg.Logger, cfg.Relay = slog.New(slog.NewTextHandler(f, nil)), func(_ slog.Level, line []byte) { _, _ = f.Write(line) }
	var err error
	f.Child, err = newFake(cfg, knows)
	check(t, err)
	return f
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) logged(text string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Contains(f.log.String(), text)
}

// start returns what stops Run and gives its result.
func (f *fixture) start(mustRun func() bool) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- f.Run(ctx, mustRun) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	f.t.Cleanup(func() { _ = stop() })
	return stop
}

func greeting(conn net.Conn, err error) string {
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	text, _ := io.ReadAll(conn) // the fake ends TLS without notice
	return string(text)
}

func (f *fixture) awaitUp() {
	f.t.Helper()
	eventually(f.t, "etcd listens", func() bool { return greeting(f.DialPeer(f.t.Context())) == "listen-peer-urls" })
}

func (f *fixture) put(name, contents string) {
	check(f.t, os.WriteFile(filepath.Join(f.private, name), []byte(contents), 0o600))
}

func (f *fixture) starts() []string {
	contents, _ := os.ReadFile(filepath.Join(f.private, startsFile)) // there is none before the first
	return strings.FieldsFunc(string(contents), func(r rune) bool { return r == '\n' })
}

func (f *fixture) pid() (pid int) {
	eventually(f.t, "the process is noted", func() bool {
		contents, _ := os.ReadFile(filepath.Join(f.private, lockName))
		_, err := fmt.Sscanln(string(contents), &pid)
		return err == nil
	})
	return pid
}
