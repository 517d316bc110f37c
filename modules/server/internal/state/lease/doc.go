// Package lease is the replicated table of leases: which exist, their granted
// time, and the time left at their last checkpoint.
//
// No command's result depends on a clock. The leader's timers are in package
// leasekeeper, which proposes expiries and checkpoints. The keys attached to a
// lease belong to package mvcc.
package lease
