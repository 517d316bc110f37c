// Package command encodes what goes into the log, and is the gate that keeps a
// command from a cluster that cannot read it.
//
// Every field that can reach the log has a release. Rung's own fields name it in
// a "since" option in package recordpb. The fields and enum values of etcd's
// messages are listed in etcd/RELEASE.txt. A command needs the newest release
// among the fields and values that it sets. "make generate" turns these releases
// into the code behind [Restrict] and [Needs], and fails if one is missing.
package command
