package bucket

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

// Kind is a way in which a store fails.
type Kind int

const (
	// Down refuses every request.
	Down Kind = iota + 1
	// Slow delays every request by [Fault.By].
	Slow
	// Hangs holds every request until the fault is mended. It then performs them all, also those
	// whose callers have given up or died.
	Hangs
	// Full refuses puts.
	Full
	// LosesReplies performs puts, and then breaks their connections.
	LosesReplies
	// PutsLate refuses each put as if the store were down, and performs it when the fault is mended.
	PutsLate
	// IgnoresConditions lets a conditional put replace an object.
	IgnoresConditions
)

// Fault is one thing that is wrong with a bucket.
type Fault struct {
	Kind Kind
	By   time.Duration
	// User, unless it is empty, is the only one that suffers. See [Credentials].
	User string
}

type injected struct {
	Fault
	mended chan struct{}
	// late holds the puts of [PutsLate]. The bucket's mutex guards it.
	late []func()
}

// Inject causes a fault, beside any others, and returns the function that mends it.
func (b *Bucket) Inject(f Fault) (mend func()) {
	fault := &injected{Fault: f, mended: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.faults = append(b.faults, fault)
	return sync.OnceFunc(func() {
		b.mu.Lock()
		b.faults = slices.DeleteFunc(slices.Clone(b.faults), func(other *injected) bool { return other == fault })
		late := fault.late
		b.mu.Unlock()
		close(fault.mended)
		for _, put := range late {
			put()
		}
	})
}

// suffer delays a request, and returns the kinds of the faults that it has met.
func (b *Bucket) suffer(r *http.Request) map[Kind]bool {
	b.mu.Lock()
	faults := b.faults
	b.mu.Unlock()
	hit := map[Kind]bool{}
	for _, f := range faults {
		if !f.hits(r) {
			continue
		}
		switch hit[f.Kind] = true; f.Kind {
		case Slow:
			time.Sleep(f.By)
		case Hangs:
			<-f.mended
		default:
		}
	}
	return hit
}

func (f Fault) hits(r *http.Request) bool { return f.User == "" || f.User == userOf(r) }

// postpone leaves a put to a [PutsLate], if one is in force.
func (b *Bucket) postpone(r *http.Request, put func()) (postponed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.faults, func(f *injected) bool { return f.Kind == PutsLate && f.hits(r) })
	if i >= 0 {
		b.faults[i].late = append(b.faults[i].late, put)
	}
	return i >= 0
}
