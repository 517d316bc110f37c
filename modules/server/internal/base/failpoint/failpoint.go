// Package failpoint names the steps at which a test may want to stop a member.
package failpoint

import "sync/atomic"

// Name identifies a step, such as "raise-opened".
type Name string

var hook atomic.Pointer[func(Name)]

// OnReach sets the function that Reach calls, for the whole process. Nil sets none.
func OnReach(reached func(Name)) { hook.Store(&reached) }

// Reach marks a step. The hook may be slow, so Reach does not belong on the path of a
// request.
func Reach(step Name) {
	if reached := hook.Load(); reached != nil && *reached != nil {
		(*reached)(step)
	}
}
