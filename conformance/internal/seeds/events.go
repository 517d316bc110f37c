package seeds

import (
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/rungkv/rung/conformance/internal/simulator"
)

// match picks events.
type match func(simulator.Event) bool

// logged matches a message by its opening words.
func logged(opening string) match {
	return func(e simulator.Event) bool { return e.Kind == simulator.Logged && strings.HasPrefix(e.Text, opening) }
}

func reached(steps ...string) match {
	return func(e simulator.Event) bool { return e.Kind == simulator.Reached && slices.Contains(steps, e.Text) }
}

// planned matches a line of the plan's own log.
func planned(pattern string) match {
	line := regexp.MustCompile(pattern)
	return func(e simulator.Event) bool { return e.Kind == simulator.Planned && line.MatchString(e.Text) }
}

func signalled(signal syscall.Signal) match {
	return func(e simulator.Event) bool { return e.Kind == simulator.Signalled && e.Text == signal.String() }
}

func either(matches ...match) match {
	return func(e simulator.Event) bool { return slices.ContainsFunc(matches, func(m match) bool { return m(e) }) }
}

// anywhere reports whether a run has such an event.
func (m match) anywhere(events []simulator.Event) bool { return slices.ContainsFunc(events, m) }

// span is a stretch of one member's run, from one event to another or to the run's end.
type span struct{ from, to match }

// has returns a test for an event on a member that is within the span.
func (s span) has(hit match) func([]simulator.Event) bool {
	return func(events []simulator.Event) bool {
		within := map[string]bool{}
		for _, e := range events {
			switch {
			case within[e.Machine] && hit(e):
				return true
			case s.from(e):
				within[e.Machine] = true
			case s.to(e) || killed(e) || e.Kind == simulator.Exited || e.Kind == simulator.Started:
				within[e.Machine] = false
			}
		}
		return false
	}
}

// crashInRecovery reports whether a member was killed twice, and did not serve in between.
func crashInRecovery(events []simulator.Event) bool {
	crashed, recovering := map[string]bool{}, map[string]bool{}
	for _, e := range events {
		switch {
		case killed(e) && recovering[e.Machine]:
			return true
		case killed(e):
			crashed[e.Machine] = true
		case e.Kind == simulator.Started:
			recovering[e.Machine] = crashed[e.Machine]
		case serving(e) || e.Kind == simulator.Exited:
			crashed[e.Machine], recovering[e.Machine] = crashed[e.Machine] && !serving(e), false
		}
	}
	return false
}
