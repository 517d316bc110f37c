package leasekeeper

import "context"

const (
	RoundSize   = roundSize
	RoundPause  = roundPause
	ExpiryRetry = expiryRetry
	AskRenewal  = askRenewal
)

var (
	ErrNotLeading = errNotLeading
	ErrInactive   = errInactive
	ErrMalformed  = errMalformed
)

// RenewAsLeader answers a renewal without looking for the leader.
func (k *Keeper) RenewAsLeader(ctx context.Context, ids []int64) ([]TTL, error) {
	return k.answer(ctx, askRenewal, ids)
}
