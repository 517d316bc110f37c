package cluster

import (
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

// child is a [Program] that the operating system runs.
type child struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

func startChild(c Command, log *os.File) (Program, error) {
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), configuresEtcd), c.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = c.Dir, log, log, c.extraFiles
	cmd.SysProcAttr = childAttributes()

	p, started := child{cmd: cmd, ended: make(chan struct{})}, make(chan error)
	go p.supervise(c.Prepare, started)
	return p, <-started
}

func configuresEtcd(variable string) bool {
	return strings.HasPrefix(variable, "ETCD") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
}

// supervise keeps its thread for the life of the child, because Linux sends
// the parent-death signal when the thread that forked ends.
func (p child) supervise(prepare func() error, started chan<- error) {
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
	if err == nil {
		_ = p.cmd.Wait() // Wait reads the outcome from the state
		close(p.ended)
	}
}

func (p child) PID() int { return p.cmd.Process.Pid }

func (p child) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

func (p child) KillSoon(int) { p.Signal(syscall.SIGKILL) }

func (p child) Wait() (int, syscall.Signal) {
	<-p.ended
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return -1, status.Signal()
	}
	return p.cmd.ProcessState.ExitCode(), 0
}
