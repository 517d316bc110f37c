package undo

import (
	"bytes"

	"github.com/rungkv/rung/modules/server/admin"
)

// Outcome is what becomes of a key that is not as it was.
type Outcome string

// The outcomes. In the last three the key is left as it is.
const (
	Create Outcome = "create"
	Change Outcome = "change"
	Delete Outcome = "delete"

	ChangedMeanwhile Outcome = "changed-meanwhile"
	LeaseEnded       Outcome = "lease-ended"
	// TooLarge is for a key that does not fit in a request together with its compare.
	TooLarge Outcome = "too-large"
)

func (o Outcome) writes() bool { return o == Create || o == Change || o == Delete }

// Left reports whether the key stays as it is.
func (o Outcome) Left() bool { return !o.writes() }

// Counts has the number of keys with each outcome.
type Counts struct {
	Create           int `json:"create"`
	Change           int `json:"change"`
	Delete           int `json:"delete"`
	ChangedMeanwhile int `json:"changed_meanwhile"`
	LeaseEnded       int `json:"lease_ended"`
	TooLarge         int `json:"too_large"`
	// Found says that some key is selected, in the past or in the present.
	Found bool `json:"-"`
}

// Written is the number of keys that are put back.
func (c Counts) Written() int { return c.Create + c.Change + c.Delete }

func (c *Counts) add(o Outcome) {
	switch o {
	case Create:
		c.Create++
	case Change:
		c.Change++
	case Delete:
		c.Delete++
	case ChangedMeanwhile:
		c.ChangedMeanwhile++
	case LeaseEnded:
		c.LeaseEnded++
	case TooLarge:
		c.TooLarge++
	}
}

// change is the difference between a key's past and its present.
type change struct {
	key, value []byte
	lease      int64
	// seen is the key's present mod revision, or zero if it does not exist.
	seen    int64
	outcome Outcome
}

// compare returns the differences between two sorted lists.
func compare(past, present []admin.Key, since int64, detach bool) (changes []*change) {
	for len(past)+len(present) > 0 {
		var was, is *admin.Key
		if len(past) > 0 && (len(present) == 0 || bytes.Compare(past[0].Key, present[0].Key) <= 0) {
			was, past = &past[0], past[1:]
		}
		if len(present) > 0 && (was == nil || bytes.Equal(was.Key, present[0].Key)) {
			is, present = &present[0], present[1:]
		}
		if c := difference(was, is, since, detach); c != nil {
			changes = append(changes, c)
		}
	}
	return changes
}

// difference takes nil for a key that does not exist, and returns nil if the key is as it was.
func difference(was, is *admin.Key, since int64, detach bool) *change {
	c := new(change)
	if is != nil {
		c.key, c.seen = is.Key, is.ModRevision
	}
	if was != nil {
		c.key, c.value = was.Key, was.Value
		if !was.LeaseEnded {
			c.lease = was.Lease
		}
	}
	switch {
	case was != nil && was.LeaseEnded && !detach:
		c.outcome = LeaseEnded
	case was != nil && is != nil && c.lease == is.Lease && bytes.Equal(c.value, is.Value):
		return nil
	case c.seen > since, is == nil && was.ExistedSince:
		c.outcome = ChangedMeanwhile
	case is == nil:
		c.outcome = Create
	case was == nil:
		c.outcome = Delete
	default:
		c.outcome = Change
	}
	return c
}
