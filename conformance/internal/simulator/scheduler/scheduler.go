// Package scheduler runs goroutines in an order that a seed decides, and groups them into
// processes that can be frozen. It works only in a program that simulator.Build has built.
package scheduler

import (
	"errors"
	"runtime"
)

// A file that the build adds to this package sets these to the edited runtime's functions.
var (
	simulate   func(seed uint64, f func())
	newProcess func(owner any, atLock func()) Process
	owner      func() any
)

// Run calls f in a bubble of testing/synctest, and returns only if it cannot. f must end
// the program, because the goroutines of a killed process never end.
func Run(seed uint64, f func()) error {
	if simulate == nil || runtime.GOMAXPROCS(0) != 1 {
		return errors.New(`this program needs an edited runtime and one processor: run it with "make simulate"`)
	}
	simulate(seed, f)
	return errors.New("the simulation returned")
}

// Process is a group of goroutines. One that any of them starts, also with time.AfterFunc,
// belongs to it too.
type Process interface {
	// Call makes the calling goroutine one of the process's until f returns.
	Call(f func())
	// Freeze stops them all where they are, the caller too if it is one. Their timers come
	// due meanwhile.
	Freeze()
	// Thaw lets them go on.
	Thaw()
}

// NewProcess returns a process with no goroutine. Each of its goroutines calls atLock, which
// may sleep, before it takes a lock of package sync while it holds none.
func NewProcess[Owner any](of *Owner, atLock func()) Process { return newProcess(of, atLock) }

// Caller returns the owner of the calling goroutine's process, or nil if it has none.
func Caller[Owner any]() *Owner {
	of, _ := owner().(*Owner)
	return of
}
