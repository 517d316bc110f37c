package admin

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc"
)

// KeysAt implements [Service].
func (c *Client) KeysAt(ctx context.Context, request KeysRequest) (*KeysPage, error) {
	// A page ends with a value of any size that the cluster takes.
	return call[KeysPage](ctx, c, "KeysAt", request, grpc.MaxCallRecvMsgSize(math.MaxInt32))
}

// Selection is a set of keys.
type Selection struct {
	Prefix []byte `json:"prefix,omitempty"`
	// Namespace keeps only a Kubernetes namespace and its objects. Prefix is then
	// kube-apiserver's --etcd-prefix, and ends with a slash.
	Namespace string `json:"namespace,omitempty"`
}

// NamespaceKey returns the key of the namespace itself.
func (s Selection) NamespaceKey() []byte {
	return []byte(string(s.Prefix) + "namespaces/" + s.Namespace)
}

// KeysRequest asks for keys as they were at a revision or a time, or with neither as they are.
type KeysRequest struct {
	Selection
	Revision int64      `json:"revision,omitempty"`
	Time     *time.Time `json:"time,omitempty"`
	// Locate asks for no keys: only which revision is meant, and whether it can be read.
	Locate bool `json:"locate,omitempty"`
	// The page has no key below From, and unless Until is empty, none from there on.
	From  []byte `json:"from,omitempty"`
	Until []byte `json:"until,omitempty"`
	// Since asks for [Key.ExistedSince]. It is not before the revision that is read.
	Since int64 `json:"since,omitempty"`
}

// KeysPage holds about 1 MiB of keys, in order. It may be empty although it is not the last.
type KeysPage struct {
	ClusterID ID `json:"cluster_id"`
	// Revision is the one that was read, and Current the cluster's.
	Revision int64 `json:"revision"`
	Current  int64 `json:"current"`
	// Reached is when the cluster had reached Revision, if a time was asked for.
	Reached    time.Time `json:"reached,omitzero"`
	FromBackup bool      `json:"from_backup,omitempty"`
	// Preparing, unless it is nil, takes the place of the keys. Ask the same member again.
	Preparing *Preparation `json:"preparing,omitempty"`

	Keys []Key `json:"keys,omitempty"`
	// Next is the From of the following page, or empty after the last.
	Next []byte `json:"next,omitempty"`
}

// Preparation says how far a member has come in reading the backup.
type Preparation struct {
	Percent int `json:"percent"`
	// Queued says that it has not begun, since it serves other keys from the backup.
	Queued bool `json:"queued,omitempty"`
}

// Key is a key at some revision.
type Key struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value,omitempty"`
	Lease int64  `json:"lease,omitempty"`
	// LeaseEnded says that the lease exists no longer.
	LeaseEnded bool `json:"lease_ended,omitempty"`
	// ModRevision is zero in a page from the backup.
	ModRevision int64 `json:"mod_revision,omitempty"`
	// ExistedSince says that the key existed at the request's Since, or at some later revision.
	ExistedSince bool `json:"existed_since,omitempty"`
}
