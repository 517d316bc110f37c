// Package simulator builds the program that runs one fault plan in simulated time, and
// describes its result.
//
// That program, conformance/simulation/seed, holds the harness, the load and every member.
// It runs on one thread, in one bubble of testing/synctest, where time passes only while
// every goroutine waits. The members are the code that ships, given the network of package
// system and the files of package disk.
//
// Go's own scheduler can neither stop a member's goroutines nor repeat a run, so [Build]
// edits a few lines of the installed runtime, for that build alone. Package scheduler
// offers what the edits add.
package simulator
