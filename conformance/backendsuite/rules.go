package backendsuite

import "errors"

// rule is a guarantee of package backend. A spec that checks several names the one that broke.
type rule string

const (
	ownWrites    rule = "a batch reads its own writes"
	atomicity    rule = "a batch becomes visible whole, and only when it commits"
	visibility   rule = "a new view holds what the committed batches wrote"
	isolation    rule = "a view never changes"
	order        rule = "a cursor yields the keys within its bounds in bytewise order, and seeks both ways"
	cursorBytes  rule = "a cursor's key and value are valid until it moves"
	putCopies    rule = "a batch copies the slices that it is given"
	getCopies    rule = "Get returns a copy that the caller owns"
	keySize      rule = "Put refuses an empty or overlong key with ErrKeySize, and the batch stays usable"
	syncKeeps    rule = "Sync changes no row"
	rewriteKeeps rule = "Defragment changes no row"
	closeKeeps   rule = "a closed backend opens with all its rows, also after a rename"
	readOnly     rule = "a read-only open succeeds, also on an empty directory, and changes no byte"
	sharedViews  rule = "many goroutines may read a view at once"
	concurrency  rule = "a backend's methods are safe for concurrent use"
	separation   rule = "backends in different directories share nothing"
	pacing       rule = "Pacer.Step is called with no lock held that a read or a commit needs"
	durability   rule = "after a crash a backend opens with a prefix of its batches, which includes all that were synced"
)

// violation is evidence that a rule is broken.
type violation struct {
	rule     rule
	evidence error
}

func (v violation) Error() string { return "Rule: " + string(v.rule) + "\n" + v.evidence.Error() }

// blame attributes an error to r, unless it is nil or names a rule already.
func (r rule) blame(err error) error {
	if _, named := errors.AsType[violation](err); named || err == nil {
		return err
	}
	return violation{r, err}
}
