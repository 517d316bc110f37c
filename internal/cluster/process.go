package cluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// forking is held while a child is between fork and exec.
var forking sync.Mutex

// Command is a program to run as a child process.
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

// Process is a running or finished child.
type Process struct {
	cmd      *exec.Cmd
	log      string
	logStart int64
	done     chan struct{}
	exit     Exit // set before done is closed
}

// Start runs the command. The caller must see the process end, by Wait or Kill.
func (c Command) Start() (*Process, error) {
	log, err := os.OpenFile(c.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	logStart, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}

	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), configuresEtcd), c.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = c.Dir, log, log, c.extraFiles
	cmd.SysProcAttr = childAttributes()

	p := &Process{cmd: cmd, log: c.Log, logStart: logStart, done: make(chan struct{})}
	started := make(chan error)
	go p.supervise(c.Prepare, started)
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func configuresEtcd(variable string) bool {
	return strings.HasPrefix(variable, "ETCD") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
}

// supervise keeps its thread for the life of the child, because Linux sends
// the parent-death signal when the thread that forked ends.
func (p *Process) supervise(prepare func() error, started chan<- error) {
	runtime.LockOSThread()
	if prepare == nil {
		defer runtime.UnlockOSThread()
	} else if err := prepare(); err != nil {
		started <- err
		return
	}

	forking.Lock()
	err := p.cmd.Start()
	forking.Unlock()
	started <- err
	if err != nil {
		return
	}
	_ = p.cmd.Wait()
	p.exit = Exit{Code: p.cmd.ProcessState.ExitCode(), Output: p.Output()}
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		p.exit.Signal = status.Signal()
	}
	close(p.done)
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
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the process has written so far.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.log)
	return string(text[min(p.logStart, int64(len(text))):])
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
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Wait waits for the process to end. If ctx ends first, it is left running.
func (p *Process) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-p.done:
		return p.exit, nil
	case <-ctx.Done():
		return Exit{}, fmt.Errorf("%s is still running (see %s): %w", p.cmd.Path, p.log, context.Cause(ctx))
	}
}

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}
