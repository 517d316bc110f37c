package system

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/conformance/internal/simulator"
	"github.com/rungkv/rung/conformance/internal/simulator/scheduler"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server"
)

// process is one run of the rung command.
type process struct {
	system     *System
	machine    cluster.Machine
	pid        int
	goroutines scheduler.Process
	terminate  context.CancelFunc
	output     io.Writer
	disk       host.Host
	files      []*file
	// armed names the file that holds the failpoint at which the process dies.
	armed string
	// untilKill counts down the locks and calls to the disk at which it dies, if it is not zero.
	untilKill int

	ended  chan struct{}
	status int
	signal syscall.Signal
}

// Start implements [cluster.System].
func (s *System) Start(c cluster.Command, output io.Writer) (cluster.Program, error) {
	release, err := version.Parse(c.Path)
	if err != nil {
		return nil, fmt.Errorf("the simulator runs only releases of Rung, and not %q: %w", c.Path, err)
	}
	s.endSilence(c.Machine)
	s.lastPID++
	p := &process{system: s, machine: c.Machine, pid: s.lastPID, output: output, disk: c.Host, ended: make(chan struct{})}
	p.goroutines = scheduler.NewProcess(p, p.step)
	for _, variable := range c.Env {
		if path, found := strings.CutPrefix(variable, cluster.FailpointVariable+"="); found {
			p.armed = path
		}
	}
	subcommand, _, _ := strings.Cut(" "+strings.Join(c.Args, " "), " -")
	s.Note(p.machine, simulator.Started, c.Path+subcommand)

	command := server.Command{
		Engines: s.engines, Release: release, Args: c.Args, Env: c.Env, Stdout: p, Stderr: p,
		Host: host.Host{Network: p, Files: p, ClockOffset: c.Host.ClockOffset},
	}
	ctx, terminate := context.WithCancel(context.Background())
	p.terminate = terminate
	go p.goroutines.Call(func() {
		pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("machine", string(p.machine), "pid", strconv.Itoa(p.pid))))
		status := command.Run(ctx)
		s.Note(p.machine, simulator.Exited, strconv.Itoa(status))
		p.end(status, 0)
	})
	return p, nil
}

func (p *process) machineOrNone() cluster.Machine {
	if p == nil {
		return ""
	}
	return p.machine
}

// end does what a kernel does when a process ends. It does not return to one of its goroutines.
func (p *process) end(status int, signal syscall.Signal) {
	p.status, p.signal = status, signal
	p.system.closeSockets(p, signal != 0 && p.system.random.IntN(2) == 0)
	p.closeFiles()
	close(p.ended)
	p.goroutines.Freeze()
}

func (p *process) PID() int { return p.pid }

func (p *process) Wait() (int, syscall.Signal) {
	<-p.ended
	return p.status, p.signal
}

func (p *process) Signal(signal syscall.Signal) {
	select {
	case <-p.ended:
		return
	default:
	}
	p.system.Note(p.machine, simulator.Signalled, signal.String())
	switch signal {
	case syscall.SIGSTOP:
		p.goroutines.Freeze()
	case syscall.SIGCONT:
		p.goroutines.Thaw()
	case syscall.SIGTERM:
		go p.goroutines.Call(p.terminate)
	default:
		p.end(-1, signal)
	}
}

func (p *process) KillSoon(points int) { p.untilKill = max(points, 1) }

// step is called at each point at which the process may be killed, or one of its goroutines
// may lose its processor for a while.
func (p *process) step() {
	if p.untilKill > 0 {
		if p.untilKill--; p.untilKill == 0 {
			p.Signal(syscall.SIGKILL)
		}
	}
	s := p.system
	if s.untilStall--; s.untilStall < 0 {
		s.untilStall = s.random.IntN(2 * s.speeds.locksPerStall)
		s.stall()
	}
}

// stall is short beside any timeout, so that a healthy cluster stays healthy.
func (s *System) stall() {
	switch n := s.random.IntN(100); {
	case n < 50:
		runtime.Gosched()
	case n < 97:
		time.Sleep(s.about(200 * time.Microsecond))
	default:
		time.Sleep(s.about(10 * time.Millisecond))
	}
}

// reach kills the process at the failpoint that is armed, as a server with failpoints does.
func (p *process) reach(step string) {
	p.system.Note(p.machine, simulator.Reached, step)
	if armed, err := os.ReadFile(p.armed); err == nil && string(armed) == step && os.Remove(p.armed) == nil {
		p.Signal(syscall.SIGKILL)
	}
	p.system.stall()
}

// Write takes the process's output.
func (p *process) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		var record struct{ Msg string }
		if json.Unmarshal(line, &record) == nil {
			p.system.Note(p.machine, simulator.Logged, record.Msg)
		}
	}
	return p.output.Write(text)
}

func (p *process) Listen(_, address string) (net.Listener, error) { return p.system.listen(p, address) }

func (p *process) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return p.system.dial(ctx, p, address)
}
