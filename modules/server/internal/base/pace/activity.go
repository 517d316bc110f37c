package pace

import (
	"sync/atomic"
	"time"
)

// busyFor is how long after a write more are expected.
const busyFor = 100 * time.Millisecond

// Activity tells whether clients are writing. Its zero value is idle.
type Activity struct {
	last atomic.Pointer[time.Time]
}

// Note records a write.
func (a *Activity) Note() { a.last.Store(new(time.Now())) }

// Busy reports whether there was a write a moment ago.
func (a *Activity) Busy() bool {
	last := a.last.Load()
	return last != nil && time.Since(*last) < busyFor
}
