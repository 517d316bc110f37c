package etcdchild

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// An exit is how one process of etcd ended.
type exit struct {
	// err is never nil.
	err error
	// signal is zero if etcd ended by itself.
	signal  syscall.Signal
	removed bool
}

// runProcess starts etcd, and returns when it has ended. The end of ctx stops it.
func (c *Child) runProcess(ctx context.Context, dir *runDir, flags []string) exit {
	// The kernel kills the child when the thread that started it ends, and not only the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := exec.CommandContext(ctx, c.binary.Path, flags...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = dir.path, c.environ, []*os.File{dir.lock}, processAttributes()
	cmd.Cancel = func() error {
		if c.unneeded.Load() {
			return cmd.Process.Kill()
		}
		return cmd.Process.Signal(syscall.SIGTERM)
	}
	cmd.WaitDelay = c.stopTimeout
	output, err := cmd.StderrPipe()
	if err == nil {
		cmd.Stdout = cmd.Stderr
		err = cmd.Start()
	}
	if err != nil {
		return exit{err: fmt.Errorf("cannot start etcd: %w", err)}
	}
	dir.notePID(cmd.Process.Pid)
	c.state.Store(&state{sockets: dir.path})
	c.logger.Info("started etcd", "etcd-version", c.binary.Version, "binary", c.binary.Path, "pid", cmd.Process.Pid)

	words := relayOutput(output, c.relay)
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return exit{err: fmt.Errorf("cannot wait for etcd: %w", err)}
	}
	return exitOf(cmd.ProcessState, words)
}

func exitOf(process *os.ProcessState, words lastWords) exit {
	e := exit{err: fmt.Errorf("etcd has ended (%s)", process), removed: words.removed}
	gist := cmp.Or(words.fatal, words.complaint)
	if status, ok := process.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		e.signal, gist = status.Signal(), words.fatal
	}
	if gist != "" {
		e.err = fmt.Errorf("%w: %s", e.err, gist)
	}
	return e
}
