package backendsuite

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

// The environment that makes a test binary a victim: a process that commits
// numbered batches until it is killed.
const (
	driverVariable = "RUNG_BACKENDSUITE_DRIVER"
	dirVariable    = "RUNG_BACKENDSUITE_DIR"
	choreVariable  = "RUNG_BACKENDSUITE_CHORE"
)

// chore is what a victim repeats beside its commits, after each Sync.
type chore string

const (
	noChore    chore = "none"
	defragment chore = "defragment"
)

var crashSpecs = []spec{
	{"recovers a prefix that holds every synced batch", func(t *trial) { t.crashRepeatedly(noChore) }},
	{"recovers likewise from a kill while defragmenting", func(t *trial) { t.crashRepeatedly(defragment) }},
}

// numberedBatch returns the same changes in the victim and in the spec.
func numberedBatch(n int) []change {
	random := rand.New(rand.NewPCG(uint64(n), 0))
	return slices.Concat(stamps(n)[:2], randomChanges(random, 10), stamps(n)[2:])
}

func (t *trial) crashRepeatedly(c chore) {
	for range 2 {
		// The second victim recovers from the death of the first.
		synced := t.crash(c)
		t.inspect(func() { t.holdsPrefix(synced) })
		synced = t.crash(c)
		t.open()
		t.holdsPrefix(synced)
		t.must(t.close())
	}
}

// holdsPrefix checks that the backend holds the numbered batches up to some point
// that is not before synced.
func (t *trial) holdsPrefix(synced int) {
	t.read(func(r backend.Reader) {
		recovered, err := stampOf(r)
		t.must(err)
		t.Expect(recovered).To(BeNumerically(">=", synced), "synced batches are lost")
		m := model{}
		for n := range recovered {
			m.apply(numberedBatch(n + 1))
		}
		t.Expect(m.compare(r)).To(Succeed(), "the state is not that after batch %d", recovered)
	})
}

// crash runs a victim, kills it, and returns the last batch that it had synced.
func (t *trial) crash(c chore) (synced int) {
	binary, err := os.Executable()
	t.must(err)
	reports, reporter, err := os.Pipe()
	t.must(err)
	defer func() { t.must(reports.Close()) }()

	var output bytes.Buffer
	victim := exec.CommandContext(t.ctx, binary, "-test.run=^"+regexp.QuoteMeta(t.test)+"$")
	victim.Env = append(os.Environ(), driverVariable+"="+string(t.driver.Name()), dirVariable+"="+t.dir, choreVariable+"="+string(c))
	victim.Stdout, victim.Stderr, victim.ExtraFiles = &output, &output, []*os.File{reporter}
	t.must(errors.Join(victim.Start(), reporter.Close()))

	killed, left := false, 2+t.random.IntN(5)
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		if n, err := strconv.Atoi(lines.Text()); err == nil {
			synced = n
		}
		if left--; left == 0 {
			// The delay waits for nothing. It varies what the kill interrupts.
			time.AfterFunc(time.Duration(t.random.IntN(5000))*time.Microsecond, func() { _ = victim.Process.Kill() })
			killed = true
		}
	}
	_ = victim.Wait() // the exit code says more
	t.Expect(killed && victim.ProcessState.ExitCode() == -1).To(BeTrue(), "the writing process ended by itself:\n%s", &output)
	return synced
}

// serveAsVictim returns only if this process is not a victim.
func serveAsVictim(drivers []backend.Driver) {
	name := backend.Name(os.Getenv(driverVariable))
	if name == "" {
		return
	}
	err := fmt.Errorf("the test has no driver named %q", name)
	for _, driver := range drivers {
		if driver.Name() == name {
			err = writeUntilKilled(driver, os.Getenv(dirVariable), chore(os.Getenv(choreVariable)), os.NewFile(3, "reports"))
		}
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// writeUntilKilled reports each batch that it knows to be durable. Should the spec
// die first, the next report fails.
func writeUntilKilled(driver backend.Driver, dir string, c chore, reports *os.File) error {
	db, err := driver.Open(dir, backend.Options{})
	if err != nil {
		return err
	}
	v, err := db.View()
	if err != nil {
		return err
	}
	n, err := stampOf(v)
	if err := errors.Join(err, v.Close()); err != nil {
		return err
	}
	var committed atomic.Int64
	// The writer stays a bounded way ahead of the syncs, however slow they are.
	credit, failure := make(chan struct{}, 200), make(chan error, 1)
	go func() {
		for {
			<-credit
			for range len(credit) {
				<-credit
			}
			if err := syncAndReport(db, c, committed.Load(), reports); err != nil {
				failure <- err
				return
			}
		}
	}()
	for {
		n++
		if err := commit(db, numberedBatch(n)); err != nil {
			return err
		}
		committed.Store(int64(n))
		select {
		case credit <- struct{}{}:
		case err := <-failure:
			return err
		}
	}
}

func syncAndReport(db backend.Backend, c chore, committed int64, reports *os.File) error {
	if err := db.Sync(); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(reports, committed); err != nil || c != defragment {
		return err
	}
	return db.Defragment(context.Background())
}
