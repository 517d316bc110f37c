package etcdchild

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

func TestEachDialReachesItsListener(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 110))
	check(t, os.Mkdir(long, 0o700))
	onlyRSA := tlsconfig.Settings{MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}}
	for name, f := range map[string]*fixture{
		"plain":       newFixture(t, Config{}, ""),
		"a long path": newFixture(t, Config{Private: long}, ""),
		"only RSA":    newFixture(t, Config{TLS: onlyRSA}, "cipher-suites"),
	} {
		stop := f.start(always)
		f.awaitUp()
		for want, got := range map[string]string{
			"listen-client-http-urls": greeting(f.DialHTTP(t.Context())),
			"listen-client-urls":      greeting(f.DialAs(t.Context(), "")),
			"root":                    greeting(f.DialAs(t.Context(), "root")),
			"system:node, Zoë":        greeting(f.DialAs(t.Context(), "system:node, Zoë")),
		} {
			if got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
		sockets := f.state.Load().sockets
		for path, want := range map[string]fs.FileMode{sockets: 0o700, filepath.Join(sockets, keyFile): 0o600} {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
				t.Errorf("%s: %s is %v (%v), want %v", name, path, info, err, want)
			}
		}
		if group, err := syscall.Getpgid(f.pid()); err != nil || group == syscall.Getpgrp() {
			t.Errorf("%s: the child would get the terminal's signals (%v)", name, err)
		}

		check(t, stop())
		if _, err := os.Stat(sockets); !f.logged("handed over") || err == nil {
			t.Errorf("%s: the child did not stop in order, or %s is left", name, sockets)
		}
		if _, err := f.DialAs(t.Context(), "root"); !errors.Is(err, errNotRunning) {
			t.Errorf("%s: a dial after the stop gave %v", name, err)
		}
	}
}

func TestAChildThatDoesNotStopIsKilled(t *testing.T) {
	f := newFixture(t, Config{}, "")
	f.put(deafFile, "")
	f.stopTimeout = 20 * time.Millisecond
	stop := f.start(always)
	f.awaitUp()
	check(t, stop())
	if !f.logged("was killed") {
		t.Error("the log does not say that it was killed")
	}
}

func TestACrashedChildStartsAgainWithoutForcing(t *testing.T) {
	f := newFixture(t, Config{ForceNewCluster: true}, "")
	stop := f.start(always)
	f.awaitUp()
	check(t, syscall.Kill(f.pid(), syscall.SIGKILL))
	eventually(t, "a second start", func() bool { return len(f.starts()) == 2 })
	f.awaitUp()
	check(t, errors.Join(f.Problem(), stop()))
	if starts := f.starts(); !strings.Contains(starts[0], "--force-new-cluster") || strings.Contains(starts[1], "--force-new-cluster") {
		t.Errorf("only the first start should force: %q", starts)
	}
}

const brokenLog = `{"level":"fatal","msg":"failed to open WAL","error":"crc mismatch"}`

func TestAFailedFirstStartEndsTheRun(t *testing.T) {
	f := newFixture(t, Config{}, "")
	f.put(fateFile, brokenLog)
	expectError(t, f.Run(t.Context(), always), "exit status 1", "failed to open WAL: crc mismatch")
	if len(f.starts()) != 1 {
		t.Errorf("started %d times", len(f.starts()))
	}
}

func TestRepeatedFailuresEndTheRun(t *testing.T) {
	f := newFixture(t, Config{}, "")
	var asked atomic.Bool
	stop := f.start(func() bool { asked.Store(true); return true })
	f.awaitUp()
	f.put(fateFile, brokenLog)
	check(t, syscall.Kill(f.pid(), syscall.SIGKILL))
	eventually(t, "giving up", asked.Load)
	expectError(t, stop(), "crc mismatch")
	if len(f.starts()) != maxQuickFailures {
		t.Errorf("started %d times", len(f.starts()))
	}
}

func TestAChildThatNeedNotRunIsTriedForEver(t *testing.T) {
	f := newFixture(t, Config{}, "")
	f.put(fateFile, brokenLog)
	stop := f.start(func() bool { return false })
	eventually(t, "many starts, and a problem that says why", func() bool {
		problem := f.Problem()
		return len(f.starts()) > maxQuickFailures && problem != nil && strings.Contains(problem.Error(), "crc mismatch")
	})
	check(t, os.Remove(filepath.Join(f.private, fateFile)))
	f.awaitUp()
	check(t, stop())
}

func TestRemovalEndsTheRun(t *testing.T) {
	f := newFixture(t, Config{}, "")
	f.put(fateFile, `{"level":"warn","msg":"server error","error":"the member has been permanently removed from the cluster"}`)
	if err := f.Run(t.Context(), func() bool { return false }); !errors.Is(err, ErrRemoved) {
		t.Errorf("got %v", err)
	}
}

func TestAnEarlierChildIsAwaitedAndLeftAlone(t *testing.T) {
	earlier := newFixture(t, Config{}, "")
	stop := earlier.start(always)
	earlier.awaitUp()

	impatient := newFixture(t, Config{Private: earlier.private}, "")
	impatient.timing.predecessor = time.Millisecond
	expectError(t, impatient.Run(t.Context(), always), "process "+strconv.Itoa(earlier.pid()), "stop that first")
	earlier.awaitUp()

	next := newFixture(t, Config{Private: earlier.private}, "")
	next.start(always)
	check(t, stop())
	next.awaitUp()
}

func TestTheChildDiesWithAKilledMember(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux kills the child")
	}
	next := newFixture(t, Config{}, "")
	member := exec.CommandContext(t.Context(), next.binary.Path)
	member.Env = []string{memberIn + "=" + next.private, "TMPDIR=" + os.TempDir()}
	check(t, member.Start())
	eventually(t, "the first child starts", func() bool { return len(next.starts()) == 1 })
	check(t, member.Process.Kill())
	expectError(t, member.Wait(), "killed")

	next.start(always) // this needs the lock, which the first child holds for as long as it lives
	next.awaitUp()
}
