package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Member is one server, through all its restarts.
type Member struct {
	// Settings may be changed; they take effect at the next start.
	Settings

	cluster                         *Cluster
	label                           string // names its files, whatever Name holds
	clientPort, peerPort, proxyPort port
	initialCluster, initialState    string
	client, sourceClient            sharedClient

	mu      sync.Mutex
	process *Process // the latest, or nil
	mayExit bool     // the latest process was asked or allowed to end
	paused  bool
	armed   bool
	earlier error // unasked exits of earlier processes
	id      uint64
	sockets []*os.File // from HoldClientSocket
}

// String returns the member's name.
func (m *Member) String() string { return m.Name }

// ClientURL returns the address that clients use.
func (m *Member) ClientURL() string { return m.cluster.url(m.clientPort) }

// PeerURL returns the address that other members use.
func (m *Member) PeerURL() string {
	if m.cluster.config.Proxies {
		return m.cluster.url(m.proxyPort)
	}
	return m.cluster.url(m.peerPort)
}

// DataDir returns the member's data directory.
func (m *Member) DataDir() string { return m.file(".data") }

func (m *Member) file(suffix string) string {
	return filepath.Join(m.cluster.config.Dir, m.label+suffix)
}

// Machine names the member among those of all clusters in a directory.
func (m *Member) Machine() Machine {
	return Machine(filepath.Base(m.cluster.config.Dir) + "/" + m.label)
}

// PID returns the ID of the member's process, or 0 if it has none.
func (m *Member) PID() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process == nil || m.process.Exited() {
		return 0
	}
	return m.process.PID()
}

// ScratchFiles returns the temporary files that the member has open, also those
// without a name. It finds them only on Linux.
func (m *Member) ScratchFiles() (files []string) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.PID())) // the pattern is well formed
	for _, descriptor := range descriptors {
		path, _ := os.Readlink(descriptor) // it may have been closed
		if filepath.Base(filepath.Dir(path)) == "scratch" && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files
}

// Running reports whether the member has a process, paused or not.
func (m *Member) Running() bool { return m.PID() != 0 }

// Start starts the process and does not wait for it to serve.
func (m *Member) Start() error { return m.start(false) }

func (m *Member) start(mayExit bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil && !m.process.Exited() {
		return fmt.Errorf("member %s is already running", m)
	}
	m.earlier = m.faultLocked()
	m.armed = m.armed && !m.trippedLocked()
	m.process = nil

	args := m.Args()
	if m.Restate != nil {
		args = m.Restate(args)
	}
	command := m.command(m.Binary, args).withSockets(m.sockets)
	command.Dir, command.Log, command.Prepare = m.cluster.config.Dir, m.file(".log"), m.Prepare
	p, err := command.Start()
	if err != nil {
		return fmt.Errorf("starting member %s: %w", m, err)
	}
	m.process, m.mayExit, m.paused = p, mayExit, false
	return nil
}

func (m *Member) command(binary Binary, args []string) Command {
	return Command{
		Path: string(binary),
		Args: args,
		Env:  append([]string{FailpointVariable + "=" + m.failpointFile()}, m.Env...),

		Machine: m.Machine(), Host: m.Host, system: m.cluster.config.System,
	}
}

// StartRefused starts a member that is expected to exit by itself, and
// returns how it did.
func (m *Member) StartRefused(ctx context.Context) (Exit, error) {
	if err := m.StartMayExit(); err != nil {
		return Exit{}, err
	}
	return m.AwaitExit(ctx)
}

// StartMayExit is Start for a process whose exit is not a fault.
func (m *Member) StartMayExit() error { return m.start(true) }

// AllowExit declares that an exit of the current process is not a fault.
func (m *Member) AllowExit() { m.allowExit() }

// allowExit allows the process to end and returns it, or nil if none is running.
func (m *Member) allowExit() *Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process == nil || m.process.Exited() {
		return nil
	}
	m.mayExit = true
	return m.process
}

// AwaitExit waits for the latest process to end.
func (m *Member) AwaitExit(ctx context.Context) (Exit, error) {
	m.mu.Lock()
	p := m.process
	m.mu.Unlock()
	if p == nil {
		return Exit{}, fmt.Errorf("member %s has not been started", m)
	}
	return p.Wait(ctx)
}

// Stop sends SIGTERM and waits for a clean exit. It does nothing to a member
// that is not running.
func (m *Member) Stop(ctx context.Context) error {
	p := m.allowExit()
	if p == nil {
		return nil
	}
	p.Signal(syscall.SIGTERM)
	m.Resume()
	exit, err := p.Wait(ctx)
	if err != nil {
		// A Go program answers SIGQUIT with its stacks, which show why it hung.
		p.Signal(syscall.SIGQUIT)
		<-p.done
		return fmt.Errorf("stopping member %s: %w", m, err)
	}
	// etcd ends by raising the signal again.
	if exit.Code != 0 && exit.Signal != syscall.SIGTERM && !m.Tripped() {
		return fmt.Errorf("member %s did not stop cleanly: %s", m, exit)
	}
	return nil
}

// Kill sends SIGKILL and waits for the process to end, if there is one.
func (m *Member) Kill() {
	if p := m.allowExit(); p != nil {
		p.Kill()
	}
}

// KillSoon is Kill in the middle of the member's work: see [Program.KillSoon]. A member
// that is idle or paused for 100 ms is killed then.
func (m *Member) KillSoon(points int) {
	if p := m.allowExit(); p != nil {
		p.program.KillSoon(points)
		select {
		case <-p.done:
		case <-time.After(100 * time.Millisecond):
			p.Kill()
		}
	}
}

// Pause freezes the process with SIGSTOP.
func (m *Member) Pause() { m.setPaused(true, syscall.SIGSTOP) }

// Resume lets a paused process continue.
func (m *Member) Resume() { m.setPaused(false, syscall.SIGCONT) }

func (m *Member) setPaused(paused bool, signal syscall.Signal) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil && m.paused != paused {
		m.paused = paused
		m.process.Signal(signal)
	}
}

// frozen reports whether the member is running and paused.
func (m *Member) frozen() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.paused && !m.process.Exited()
}

// Restart stops the member if it is running, starts it, and waits until it is
// ready.
func (m *Member) Restart(ctx context.Context) error {
	if err := m.Stop(ctx); err != nil {
		return err
	}
	if err := m.Start(); err != nil {
		return err
	}
	return m.AwaitReady(ctx)
}

// Replace restarts the member on another binary.
func (m *Member) Replace(ctx context.Context, binary Binary) error {
	m.Binary = binary
	return m.Restart(ctx)
}

// Offline runs a subcommand of binary, such as "migrate", with the member's
// environment and failpoint. A non-zero status is not an error.
func (m *Member) Offline(ctx context.Context, binary Binary, args ...string) (Exit, error) {
	return m.cluster.RunTool(ctx, m.command(binary, args))
}

// Wipe removes the data directory of a stopped member.
func (m *Member) Wipe() error {
	if m.Running() {
		return fmt.Errorf("member %s is running: stop it before wiping it", m)
	}
	return os.RemoveAll(m.DataDir())
}

func (m *Member) fault() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.faultLocked()
}

func (m *Member) faultLocked() error {
	p := m.process
	if p == nil || !p.Exited() || m.mayExit || (p.exit.Signal == syscall.SIGKILL && m.trippedLocked()) {
		return m.earlier
	}
	return errors.Join(m.earlier, fmt.Errorf("member %s exited unasked: %s", m, p.exit))
}
