package handover

import "github.com/rungkv/rung/modules/server/internal/state/move"

// Route is what a node does with clients' calls while etcd is replaced in place.
type Route int

// The routes.
const (
	// AsBefore changes nothing. A node that passes calls through stops when the leader asks.
	AsBefore Route = iota
	// ToEtcd passes calls through, and lets plain etcd start on the node.
	ToEtcd
	// ToRung serves every call, and keeps plain etcd from starting.
	ToRung
)

// RouteOf keeps a node from passing calls to a closed etcd, or to one that does not
// decide. Its state may be out of date, but not older than the one in which it last
// stopped passing. foundClosed and foundOpened are its own latest look at etcd, so a
// node returns to an etcd that was abandoned without a quorum.
func RouteOf(s move.State, foundClosed, foundOpened bool) Route {
	switch {
	case s.SourceOpen(), s.Phase == move.Abandoned, s.Closed && foundOpened:
		return ToEtcd
	case s.Closed && foundClosed:
		return ToRung
	default:
		return AsBefore
	}
}

// MayStopPassing reports whether a node that is up to date follows the leader's request to
// stop. A request that comes after its closing was undone changes nothing.
func MayStopPassing(s move.State) bool { return s.Phase == move.Following && s.Key != "" }
