package backendsuite

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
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
		t.inspect(func() { t.holdsPrefix() })
		t.crash(j)
		t.openWith(durability, backend.Options{})
		t.holdsPrefix()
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

// holdsPrefix checks that the backend holds the series up to some batch that is not
// before the last that was synced, and returns that batch.
func (t *fixture) holdsPrefix() (recovered int) {
	t.read(func(r backend.Reader) {
		var err error
		recovered, err = stampOf(r)
		t.must(durability.blame(err))
		t.keptSynced(recovered)
		if err := t.series.after(recovered).compare(r); err != nil {
			t.must(durability.blame(fmt.Errorf("the rows are not those after batch %d: %w", recovered, err)))
		}
	})
	return recovered
}

func (t *fixture) keptSynced(recovered int) {
	if recovered < t.synced {
		t.must(durability.blame(fmt.Errorf("batch %d was synced, but the last one found is %d", t.synced, recovered)))
	}
}

// process is a running child.
type process struct {
	t       *fixture
	cmd     *exec.Cmd
	output  bytes.Buffer
	reports chan report // closed once the child has ended
	// reporter is the child's end of the pipe of reports, and input its standard input.
	reporter, input io.Writer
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

	p := &process{t: t, reporter: reporter, reports: make(chan report, 1000)}
	p.cmd = exec.CommandContext(t.ctx, binary, "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.test), "/", "$/^")+"$")
	p.cmd.Env = append(os.Environ(), driverVariable+"="+string(t.driver.Name()), dirVariable+"="+t.dir, jobVariable+"="+string(j),
		fmt.Sprintf("%s=%d %t", seriesVariable, t.series.seed, t.series.large))
	p.input, err = p.cmd.StdinPipe()
	t.must(err)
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
		started <- err
	}()
	t.must(<-started)
	var exited sync.WaitGroup
	exited.Go(func() { _, _ = p.cmd.Wait(), reporter.Close() }) // the exit code says more
	go func() {
		defer close(p.reports)
		defer exited.Wait()
		for lines := bufio.NewScanner(reports); lines.Scan(); {
			var r report
			if _, err := fmt.Sscan(lines.Text(), &r.event, &r.batch); err == nil {
				p.reports <- r
			}
		}
		_ = reports.Close() // it was only read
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
	if r.event == opened {
		t.keptSynced(r.batch)
	} else {
		t.synced = max(t.synced, r.batch)
	}
}

// catchUp takes the reports that the child has made so far.
func (p *process) catchUp() {
	_, _ = fmt.Fprintln(p.reporter, caughtUp, 0) // if the child has ended, so do its reports
	for r := range p.reports {
		if r.event == caughtUp {
			return
		}
		p.note(r)
	}
}

func (p *process) tellOfHeldSync() {
	_, _ = p.input.Write([]byte{0}) // the child may have ended
}

// succeeded checks how a child has ended.
func (p *process) succeeded() {
	if !p.cmd.ProcessState.Success() {
		p.t.must(fmt.Errorf("the writing process failed on a sound disk:\n%s", &p.output))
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
