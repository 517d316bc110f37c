package mvcc

import (
	"context"
	"fmt"
)

// itemOverhead is what a key in a response takes in memory besides its bytes.
const itemOverhead = 256

// Allowance is the memory that one read may use.
type Allowance interface {
	// Take reports whether the read may use that many more bytes. It must not
	// wait, because the read holds a view.
	Take(bytes int64) bool
}

// AllowanceError ends a read whose [Allowance] has run out. The caller may
// repeat the read with a larger one.
type AllowanceError struct {
	// Lacking is the least that the read needs besides what it has taken.
	Lacking int64
}

func (e *AllowanceError) Error() string {
	return fmt.Sprintf("mvcc: the read needs %d more bytes than it is allowed", e.Lacking)
}

type allowanceKey struct{}

// WithAllowance returns a context that bounds [Store.Range] and [Store.Txn].
func WithAllowance(ctx context.Context, a Allowance) context.Context {
	return context.WithValue(ctx, allowanceKey{}, a)
}

type unlimited struct{}

func (unlimited) Take(int64) bool { return true }

// fixedAllowance is the number of bytes that are left.
type fixedAllowance int64

func (a *fixedAllowance) Take(bytes int64) bool {
	if bytes > int64(*a) {
		return false
	}
	*a -= fixedAllowance(bytes)
	return true
}

func allowanceOf(ctx context.Context) Allowance {
	if a, bounded := ctx.Value(allowanceKey{}).(Allowance); bounded {
		return a
	}
	return unlimited{}
}

func take(a Allowance, bytes int64) error {
	if !a.Take(bytes) {
		return &AllowanceError{Lacking: bytes}
	}
	return nil
}
