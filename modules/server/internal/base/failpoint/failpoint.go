// Package failpoint lets the conformance suite kill a process at an exact
// step. Only binaries built with the "failpoints" tag can be armed.
//
// The variable RUNG_FAILPOINT_FILE names a file. When the process reaches the
// step whose name the file holds, it removes the file and sends itself SIGKILL.
package failpoint

// Name identifies a step, such as "raise-opened".
type Name string
