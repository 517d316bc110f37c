// Package etcdcall holds the rules for calling the source of a move that a following
// member and rungctl share.
package etcdcall

import (
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

var loginRefusals = []error{
	rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision, rpctypes.ErrGRPCUserEmpty,
	rpctypes.ErrGRPCUserNotFound, rpctypes.ErrGRPCPermissionDenied,
}

// NeedsLogin reports whether err says that a request did not run for want of the right login.
func NeedsLogin(err error) bool {
	return err != nil && slices.ContainsFunc(loginRefusals, func(refusal error) bool { return errors.Is(err, refusal) })
}
