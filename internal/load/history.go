package load

import (
	"fmt"
	"slices"
	"time"
)

// Kind is what an operation does.
type Kind string

// The kinds of operation. Append writes a key that nothing else ever writes.
// The others contend for a few shared keys, the registers.
const (
	Append Kind = "append"
	Put    Kind = "put"
	Swap   Kind = "swap"
	Delete Kind = "delete"
	Get    Kind = "get"
)

// Outcome is what the client learned about an operation.
type Outcome string

const (
	// Acknowledged operations took effect, once.
	Acknowledged Outcome = "acknowledged"
	// Failed operations certainly had no effect.
	Failed Outcome = "failed"
	// Unknown operations may take effect, once, at any time after their call.
	Unknown Outcome = "unknown"
)

// Operation is one request and its answer. No two operations write the same
// value, and the empty value stands for an absent key.
type Operation struct {
	Client int
	// Pinned says that the client knows only one endpoint.
	Pinned bool `json:",omitempty"`
	Kind   Kind
	Key    string
	// Value is what an Append, Put or Swap writes.
	Value string `json:",omitempty"`
	// Expect is the value that a Swap requires.
	Expect string `json:",omitempty"`
	// Call and Return count from the start of the load.
	Call, Return time.Duration
	Outcome      Outcome
	Error        string `json:",omitempty"`
	// Seen is the value that an acknowledged Get, Swap or Delete found.
	Seen string `json:",omitempty"`
	// Revision is from the header of the answer.
	Revision int64 `json:",omitempty"`
}

// latency returns how long the client waited.
func (o Operation) latency() time.Duration { return o.Return - o.Call }

// Wrote reports whether the operation is known to have made a new revision.
func (o Operation) Wrote() bool {
	switch {
	case o.Outcome != Acknowledged || o.Kind == Get:
		return false
	case o.Kind == Swap:
		return o.Seen == o.Expect
	case o.Kind == Delete:
		return o.Seen != ""
	default:
		return true
	}
}

// String describes the operation in one line.
func (o Operation) String() string {
	text := fmt.Sprintf("client %d: %s %s", o.Client, o.Kind, o.Key)
	if o.Value != "" {
		text += fmt.Sprintf(" = %.24q", o.Value)
	}
	text += fmt.Sprintf(" at %v for %v: %s", o.Call.Round(time.Microsecond), o.latency().Round(time.Microsecond), o.Outcome)
	if o.Outcome != Acknowledged {
		return text + ": " + o.Error
	}
	return text + fmt.Sprintf(" at revision %d", o.Revision)
}

// Record is a key at one revision: a row of the store or a watch event. A
// deletion has no value and version 0.
type Record struct {
	Key      string
	Value    string `json:",omitempty"`
	Revision int64
	Version  int64
}

// Watch is what one watcher received, in order of arrival. It was owed every
// event from revision From to revision Through. A watcher that is cancelled by
// a compaction goes on as a new Watch.
type Watch struct {
	Watcher       int
	From, Through int64
	Events        []Record
	// Error says why the watch ended early, other than for a compaction.
	Error string `json:",omitempty"`
}

// Lease is a lease with one key that the load kept alive throughout.
type Lease struct {
	ID  int64
	Key string
	// Renewals counts the answers to keep-alives.
	Renewals int
	// Alive says that the server still knew the lease at the end.
	Alive bool
}

// ShortLease is a lease with one key, which a client renewed a few times and then revoked or
// left to expire. Its times count from the start of the load.
type ShortLease struct {
	ID int64
	// Promised is the TTL after the call of its last acknowledged grant or renewal.
	Promised time.Duration
	// Missed is when a read first found its key gone, before any revocation was sent.
	Missed time.Duration `json:",omitempty"`
	// Outlived says that the key was read after an acknowledged revocation.
	Outlived bool `json:",omitempty"`
}

// History is all that the clients saw.
type History struct {
	// Operations are in order of return.
	Operations  []Operation
	Watches     []Watch
	Leases      []Lease
	ShortLeases []ShortLease `json:",omitempty"`
	// Final holds the load's keys after the last operation.
	Final []Record
}

// Span is a part of a load's time, as [Load.Elapsed] counts it.
type Span struct{ From, To time.Duration }

// Overlaps reports whether the operation was open at any time of the span.
func (s Span) Overlaps(op Operation) bool { return op.Call <= s.To && s.From <= op.Return }

// Holds reports whether the operation began and ended within the span.
func (s Span) Holds(op Operation) bool { return s.From <= op.Call && op.Return <= s.To }

// Only returns a history of nothing but the operations that match.
func (h *History) Only(matches func(Operation) bool) *History {
	return &History{Operations: slices.DeleteFunc(slices.Clone(h.Operations), func(op Operation) bool { return !matches(op) })}
}

// Summary counts a history's operations.
type Summary struct {
	Acknowledged, Failed, Unknown int
	// Writes counts the acknowledged operations that made a revision.
	Writes int
	// The latencies cover every outcome.
	Median, P99, Slowest time.Duration
}

// Summary counts the operations and ranks their latencies.
func (h *History) Summary() Summary {
	var s Summary
	latencies := make([]time.Duration, len(h.Operations))
	for i, op := range h.Operations {
		latencies[i] = op.latency()
		s.count(op)
	}
	if n := len(latencies); n > 0 {
		slices.Sort(latencies)
		s.Median, s.P99, s.Slowest = latencies[n/2], latencies[n*99/100], latencies[n-1]
	}
	return s
}

func (s *Summary) count(op Operation) {
	switch op.Outcome {
	case Acknowledged:
		s.Acknowledged++
	case Failed:
		s.Failed++
	case Unknown:
		s.Unknown++
	}
	if op.Wrote() {
		s.Writes++
	}
}

// String gives the summary in one line.
func (s Summary) String() string {
	const unit = 100 * time.Microsecond
	return fmt.Sprintf("%d requests acknowledged (%d writes), %d failed, %d unknown; median %v, 99th percentile %v, slowest %v",
		s.Acknowledged, s.Writes, s.Failed, s.Unknown, s.Median.Round(unit), s.P99.Round(unit), s.Slowest.Round(unit))
}
