package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server"
)

// fillingDisk is full from one of its writes or syncs on. It syncs nothing itself.
type fillingDisk struct {
	fullAt      int64
	calls, open atomic.Int64
}

func (d *fillingDisk) call() error {
	if d.calls.Add(1) >= d.fullAt {
		return syscall.ENOSPC
	}
	return nil
}

func (d *fillingDisk) OpenFile(name string, flag int, perm fs.FileMode) (host.File, error) {
	f, err := host.OpenFile(nil, name, flag, perm)
	if err != nil {
		return nil, err
	}
	d.open.Add(1)
	return fillingFile{f, d}, nil
}

type fillingFile struct {
	host.File
	disk *fillingDisk
}

func (f fillingFile) Sync() error     { return f.disk.call() }
func (f fillingFile) SyncData() error { return f.disk.call() }

func (f fillingFile) SyncWith(write func() error) error {
	if err := f.disk.call(); err != nil {
		return err
	}
	return write()
}

func (f fillingFile) Write(p []byte) (int, error) {
	if err := f.disk.call(); err != nil {
		return 0, err
	}
	return f.File.Write(p)
}

func (f fillingFile) Close() error {
	f.disk.open.Add(-1)
	return f.File.Close()
}

func TestADiskThatFillsAtAnyPointStopsOnlyTheMember(t *testing.T) {
	for _, backend := range engines.Backends {
		for _, consensus := range engines.Consensus {
			flags := []string{
				"--backend=" + string(backend.Name()), "--consensus=" + string(consensus.Name()),
				"--heartbeat-interval=2", "--election-timeout=10", // each start waits for an election
			}
			t.Run(fmt.Sprintf("%s+%s", backend.Name(), consensus.Name()), func(t *testing.T) {
				t.Parallel()
				for n := int64(1); fillAndReopen(t, n, flags); n++ {
				}
			})
		}
	}
}

// fillAndReopen reports whether the member's life reached the call that fails.
func fillAndReopen(t *testing.T, fullAt int64, flags []string) bool {
	dir, disk := shortDir(t), &fillingDisk{fullAt: fullAt}
	config := embedded(dir, flags...)
	config.Host.Files = disk
	stored := false
	member, err := server.Start(t.Context(), config)
	if err == nil {
		answer, _ := ask(dir, http.MethodPost, "/v3/kv/put", `{"key":"aw==","value":"dg=="}`)
		if stored = strings.Contains(answer, `"revision":"2"`); stored {
			_, _ = ask(dir, http.MethodPost, "/v3/maintenance/defragment", "{}") // it may fail
		} else {
			<-member.Done()
		}
		err = member.Stop()
	}
	if (err != nil || !stored) && !strings.Contains(fmt.Sprint(err), syscall.ENOSPC.Error()) {
		t.Fatalf("full at call %d: the member ended with %v", fullAt, err)
	}
	if open := disk.open.Load(); open != 0 {
		t.Fatalf("full at call %d: %d files are still open after %v", fullAt, open, err)
	}

	config.Host.Files = &fillingDisk{fullAt: 1 << 60}
	member = start(t, config)
	if stored {
		expectAnswer(t, dir, "/v3/kv/range", `{"key":"aw=="}`, `"value":"dg=="`)
	}
	if err := member.Stop(); err != nil {
		t.Fatalf("full at call %d: the next run ended with %v", fullAt, err)
	}
	return disk.calls.Load() >= fullAt
}

// closedNetwork refuses to listen.
type closedNetwork struct{ host.Network }

func (closedNetwork) Listen(string, string) (net.Listener, error) {
	return nil, errors.New("the host has no ports")
}

func TestACommandReturnsItsStatus(t *testing.T) {
	full, closed := host.Host{Files: &fillingDisk{}}, host.Host{Network: closedNetwork{}}
	for _, c := range []struct {
		command server.Command
		status  int
		says    string
	}{
		{server.Command{Args: []string{"--version"}}, 0, "etcd Version"},
		{server.Command{Args: []string{"--data-dri=x"}}, 2, "rung: "},
		{server.Command{Args: []string{"snapshot", "status"}}, 2, "FILE is missing"},
		{server.Command{Args: []string{"--check-config", "--data-dir=" + shortDir(t)}, Env: []string{"ETCD_NAME=from-env"}}, 0, "from-env"},
		{server.Command{Args: embedded(shortDir(t)).Flags, Host: full}, 1, "no space left on device"},
		{server.Command{Args: embedded(shortDir(t)).Flags, Host: closed}, 1, "the host has no ports"},
	} {
		var said strings.Builder
		c.command.Engines, c.command.Stdout, c.command.Stderr = engines, &said, &said
		if status := c.command.Run(t.Context()); status != c.status || !strings.Contains(said.String(), c.says) {
			t.Errorf("%q: status %d, want %d and %q in:\n%s", c.command.Args, status, c.status, c.says, &said)
		}
	}
}

func TestCertificatesAreJudgedByTheHostsClock(t *testing.T) {
	dir := shortDir(t)
	config := embedded(dir, "--auto-tls", "--listen-client-urls=unixs://"+filepath.Join(dir, "clients"))
	if err := start(t, config).Stop(); err != nil {
		t.Fatal(err)
	}
	fixtures := filepath.Join(dir, "data", "fixtures", "client")
	args := slices.Concat(config.Flags, []string{
		"--check-config", "--auto-tls=false", "--cert-file=" + filepath.Join(fixtures, "cert.pem"), "--key-file=" + filepath.Join(fixtures, "key.pem"),
	})
	for offset, want := range map[time.Duration]string{0: "is valid", -48 * time.Hour: "not valid until", 48 * 365 * time.Hour: "expired"} {
		var said strings.Builder
		server.Command{Engines: engines, Args: args, Stdout: &said, Stderr: &said, Host: host.Host{ClockOffset: offset}}.Run(t.Context())
		if !strings.Contains(said.String(), want) {
			t.Errorf("with the clock off by %s, want %q in:\n%s", offset, want, &said)
		}
	}
}
