// Package handover is the order of the requests with which one side hands over to the
// other. A procedure is a list of steps over small interfaces. Each step keeps what it
// learns in the [Attempt]. It makes at most one request that changes something, or
// makes each under a [Guard].
//
// A leader may stop after any step, or wait for any time before the next while others
// abort its attempt and begin their own. The model check explores that with these very
// lists. An attempt that is found half done is aborted, and never resumed.
package handover
