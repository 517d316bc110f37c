package backendsuite

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

var crashSpecs = []spec{
	{"recovers a prefix that holds every synced batch", func(t *fixture) { t.crashRepeatedly(syncing) }},
	{"recovers likewise from a kill while defragmenting", func(t *fixture) { t.crashRepeatedly(defragmenting) }},
}

func (t *fixture) crashRepeatedly(j job) {
	for range 2 {
		// The second child recovers from the death of the first.
		t.crash(j)
		t.inspect(func() { t.holdsPrefix(j) })
		t.crash(j)
		t.open()
		t.holdsPrefix(j)
		t.must(t.close())
	}
}

// crash runs a child, and kills it at a random moment.
func (t *fixture) crash(j job) {
	p := t.startChild(j, nil)
	p.awaitSyncs(2 + t.random.IntN(5))
	time.Sleep(time.Duration(t.random.IntN(5000)) * time.Microsecond)
	p.kill()
}

// holdsPrefix checks that the backend holds a job's batches up to some point that is
// not before the last that was synced.
func (t *fixture) holdsPrefix(j job) {
	t.read(func(r backend.Reader) {
		recovered, err := stampOf(r)
		t.must(err)
		t.Expect(recovered).To(BeNumerically(">=", t.synced), "synced batches are lost")
		t.Expect(j.after(recovered).compare(r)).To(Succeed(), "the state is not that after batch %d", recovered)
	})
}

// process is a running child.
type process struct {
	t       *fixture
	cmd     *exec.Cmd
	output  bytes.Buffer
	reports chan report // closed once the child has ended
}

type report struct {
	event event
	batch int
}

// startChild calls prepare, if that is not nil, on the thread that starts the child.
func (t *fixture) startChild(j job, prepare func() error) *process {
	binary, err := os.Executable()
	t.must(err)
	reports, reporter, err := os.Pipe()
	t.must(err)
	t.log.Add("a new process opens the backend and %s", j)

	p := &process{t: t, reports: make(chan report, 1000)}
	p.cmd = exec.CommandContext(t.ctx, binary, "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.test), "/", "$/^")+"$")
	p.cmd.Env = append(os.Environ(), driverVariable+"="+string(t.driver.Name()), dirVariable+"="+t.dir, jobVariable+"="+string(j))
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.ExtraFiles = &p.output, &p.output, []*os.File{reporter}
	started := make(chan error)
	go func() {
		var err error
		if prepare != nil {
			runtime.LockOSThread() // and so the thread ends with this goroutine
			err = prepare()
		}
		if err == nil {
			err = p.cmd.Start()
		}
		started <- errors.Join(err, reporter.Close())
	}()
	t.must(<-started)
	go func() {
		defer close(p.reports)
		for lines := bufio.NewScanner(reports); lines.Scan(); {
			var r report
			if _, err := fmt.Sscan(lines.Text(), &r.event, &r.batch); err == nil {
				p.reports <- r
			}
		}
		_, _ = reports.Close(), p.cmd.Wait() // the exit code says more
	}()
	t.cleanUp(func() {
		_ = p.cmd.Process.Kill() // it has usually ended
		for range p.reports {
		}
	})
	return p
}

func (p *process) note(r report) {
	t := p.t
	t.log.Add("  %s at batch %d", r.event, r.batch)
	t.Expect(r.event).NotTo(Equal(misread), "a failed read gave wrong rows, and no error")
	t.Expect(r.batch).To(BeNumerically(">=", t.synced), "synced batches are lost")
	if r.event == synced {
		t.synced = r.batch
	}
}

// awaitSyncs requires the child to last for that many reports of a sync.
func (p *process) awaitSyncs(count int) {
	for count > 0 {
		r, running := <-p.reports
		if !running {
			p.t.Expect(running).To(BeTrue(), "the writing process ended by itself:\n%s", &p.output)
		}
		if p.note(r); r.event == synced {
			count--
		}
	}
}

// await takes the child's reports until it has ended.
func (p *process) await() {
	for r := range p.reports {
		p.note(r)
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	p.await()
	p.t.log.Add("  the process is dead")
}
