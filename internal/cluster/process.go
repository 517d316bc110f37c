package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"syscall"

	"github.com/rungkv/rung/modules/core/host"
)

// Command is a program to run.
type Command struct {
	Path string
	Args []string
	// Env is added to this process's environment, from which the variables
	// that configure etcd and its tools are removed.
	Env []string
	// Dir is the working directory.
	Dir string
	// Log is the file to which both output streams are appended.
	Log string
	// Prepare, if set, runs on the thread that then starts the program, to give
	// it a state that the program inherits. The thread ends with the program.
	Prepare func() error

	// Machine and Host are for a [System], which supplies the Host's network.
	Machine Machine
	Host    host.Host

	// system is nil for a child process.
	system System
	// extraFiles become the descriptors from 3 on.
	extraFiles []*os.File
}

// Exit is how a process ended.
type Exit struct {
	// Code is the exit status, or -1 if a signal ended the process.
	Code   int
	Signal syscall.Signal
	// Output is all that the process wrote to either stream.
	Output string
}

// String gives the status and the last lines of the output.
func (e Exit) String() string {
	status := fmt.Sprintf("exit status %d", e.Code)
	if e.Signal != 0 {
		status = "signal: " + e.Signal.String()
	}
	lines := strings.Split(strings.TrimSpace(e.Output), "\n")
	return status + "\n\t" + strings.Join(lines[max(0, len(lines)-15):], "\n\t")
}

// Process is a running or finished program.
type Process struct {
	program   Program
	path, log string
	logStart  int64
	done      chan struct{}
	exit      Exit // set before done is closed
}

// Start runs the command. The caller must see the process end, by Wait or Kill.
func (c Command) Start() (*Process, error) {
	log, err := os.OpenFile(c.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	p := &Process{path: c.Path, log: c.Log, done: make(chan struct{})}
	if p.logStart, err = log.Seek(0, io.SeekEnd); err == nil {
		if c.system != nil {
			p.program, err = c.system.Start(c, log)
		} else {
			p.program, err = startChild(c, log)
		}
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	go func() {
		defer close(p.done)
		p.exit.Code, p.exit.Signal = p.program.Wait()
		_ = log.Close() // the output shows what a failed write has cost
		p.exit.Output = p.Output()
	}()
	return p, nil
}

// Run runs the command to its end, or kills it when ctx ends. A non-zero exit
// status is not an error.
func (c Command) Run(ctx context.Context) (Exit, error) {
	p, err := c.Start()
	if err != nil {
		return Exit{}, err
	}
	defer p.Kill()
	return p.Wait(ctx)
}

// PID returns the process ID.
func (p *Process) PID() int { return p.program.PID() }

// Output returns what the process has written so far.
func (p *Process) Output() string {
	log, err := os.Open(p.log)
	if err != nil {
		return ""
	}
	defer func() { _ = log.Close() }()
	text, _ := io.ReadAll(io.NewSectionReader(log, p.logStart, math.MaxInt64))
	return string(text)
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { p.program.Signal(signal) }

// Wait waits for the process to end. If ctx ends first, it is left running.
func (p *Process) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-p.done:
		return p.exit, nil
	case <-ctx.Done():
		return Exit{}, fmt.Errorf("%s is still running (see %s): %w", p.path, p.log, context.Cause(ctx))
	}
}

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}
