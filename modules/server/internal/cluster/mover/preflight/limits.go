package preflight

import (
	"cmp"
	"context"
	"fmt"
)

// The source does not say what its limits are, so they are tried.
const (
	// sizeSlack covers the two sides' different ways to measure a request.
	sizeSlack      = 1 << 10
	maxProbedBytes = 32 << 20
	maxProbedOps   = 10000
)

// noHigherLimits keeps clients from sending what only the source would take.
func (k Checker) noHigherLimits(ctx context.Context) error {
	const higher = "the source takes more than this cluster's --%s of %d; set the flag to the source's value on every member"
	if ops := k.Local.MaxTxnOps; ops < maxProbedOps {
		if accepted, err := k.Member.AcceptsOps(ctx, ops+1); accepted || err != nil {
			return cmp.Or(err, fmt.Errorf(higher, "max-txn-ops", ops))
		}
	}
	if size := k.Local.MaxRequestBytes; size < maxProbedBytes {
		if accepted, err := k.Member.AcceptsBytes(ctx, size+sizeSlack); accepted || err != nil {
			return cmp.Or(err, fmt.Errorf(higher, "max-request-bytes", size))
		}
	}
	return nil
}

// noLowerLimits keeps clients from writing what cannot be replayed.
func (k Checker) noLowerLimits(ctx context.Context) error {
	const lower = "the source takes less than this cluster's --%s of %d, so a large write would break the trail; make the two equal"
	accepted, err := k.Member.AcceptsOps(ctx, min(k.Local.MaxTxnOps, maxProbedOps))
	if err != nil {
		return err
	}
	if !accepted {
		k.Suspect(fmt.Errorf(lower, "max-txn-ops", k.Local.MaxTxnOps))
	}
	accepted, err = k.Member.AcceptsBytes(ctx, min(k.Local.MaxRequestBytes, maxProbedBytes)-sizeSlack)
	if err == nil && !accepted {
		k.Suspect(fmt.Errorf(lower, "max-request-bytes", k.Local.MaxRequestBytes))
	}
	return err
}
