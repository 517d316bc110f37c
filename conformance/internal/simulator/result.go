package simulator

import "time"

// Result is what the seed program prints, as JSON. It reads a plan as JSON, takes no
// argument, and leaves the members' data and logs in its working directory, with its own
// log in [PlanLog].
//
// A panic of a member ends it with status 2 and a stack trace instead.
type Result struct {
	// Failure is empty if the plan passed.
	Failure string
	// Digest covers all that the clients saw, and the size and time of every write to the
	// network. Two runs with one digest had the same history.
	Digest     string
	Simulated  time.Duration
	Operations int
	Events     []Event
}

// The seed program's own files.
const (
	// PlanLog has each step and fault.
	PlanLog = "plan.log"
	// Stacks has every goroutine after a failure, labelled with its machine and process.
	Stacks = "stacks.txt"
)

// Event is something that happened to a machine, such as "cluster1/m2".
type Event struct {
	At      time.Duration
	Machine string
	Kind    EventKind
	Text    string
}

// EventKind says what the text of an [Event] is.
type EventKind string

// The kinds of event.
const (
	// Started has the release, and the subcommand if there is one.
	Started EventKind = "started"
	// Signalled has the signal's name, such as "killed", "terminated" or "stopped (signal)".
	Signalled EventKind = "signalled"
	// Exited has the status.
	Exited EventKind = "exited"
	// Reached has the step of a failpoint, whether it was armed or not.
	Reached EventKind = "reached"
	// Logged has the message of a line of the log, without its fields.
	Logged EventKind = "logged"
	// Planned has a line of the [PlanLog], and no machine.
	Planned EventKind = "planned"
)

// Environment is the whole environment of the seed program. It collects no garbage, because
// real time would decide when the collector runs.
func Environment() []string { return []string{"GOMAXPROCS=1", "GOGC=off", "TZ=UTC"} }
