// Package handover is the order of the requests with which one side hands over to the
// other. A procedure is a list of steps over small interfaces. Each step makes at most
// one request that changes something, and keeps what it learns in the [Attempt].
//
// A leader may stop after any step, or wait for any time before the next while others
// abort its attempt and begin their own. The model check explores that with these very
// lists. An attempt that is found half done is aborted, and never resumed.
package handover
