package seeds

import (
	"cmp"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Limits end a seed program that will not end by itself. None depends on how busy the machine is.
type Limits struct {
	CPU time.Duration
	// Idle is how long it may use no CPU, as simulated time never waits for real time.
	Idle   time.Duration
	Memory int
}

// DefaultLimits are far above what any plan needs.
var DefaultLimits = Limits{CPU: 30 * time.Second, Idle: 15 * time.Second, Memory: 4 << 30}

const (
	lookInterval = 100 * time.Millisecond
	// stacksLooks is how many looks a program has to print its stacks.
	stacksLooks = 100
)

// wait waits for a started command. One that passes a limit is made to print its
// stacks and end, and excess names the limit.
func (l Limits) wait(cmd *exec.Cmd) (excess string, exit error) {
	l = cmp.Or(l, DefaultLimits)
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	// Looks are counted instead of time, which also passes while the machine sleeps.
	var used, idle time.Duration
	for ticks, looks := time.Tick(lookInterval), 1; ; looks++ {
		select {
		case exit := <-exited:
			return excess, exit
		case <-ticks:
		}
		if excess != "" {
			if looks >= stacksLooks {
				_ = cmd.Process.Kill() // It may have just exited.
			}
			continue
		}
		cpu, memory, err := usage(cmd.Process.Pid)
		if err != nil {
			continue // It has just exited.
		}
		if idle += lookInterval; cpu != used {
			used, idle = cpu, 0
		}
		switch {
		case memory > l.Memory:
			excess = fmt.Sprintf("the seed program took over %d MiB of memory", l.Memory>>20)
		case cpu > l.CPU:
			excess = fmt.Sprintf("the seed program spins: it took over %v of CPU", l.CPU)
		case idle > l.Idle:
			excess = fmt.Sprintf("the seed program hangs: it took no CPU for %v", l.Idle)
		default:
			continue
		}
		looks = 0
		_ = cmd.Process.Signal(syscall.SIGQUIT) // It may have just exited.
	}
}

func usage(pid int) (cpu time.Duration, memory int, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	stat, err := process.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), stat.ResidentMemory(), err
}
