package codec

import (
	"bytes"
	"slices"
)

// newPair makes two values in one allocation.
func newPair[A, B any]() (*A, *B) {
	pair := new(struct {
		a A
		b B
	})
	return &pair.a, &pair.b
}

// extend appends an empty message to list for the tag that r has just read, and
// returns it. The first call makes a slab for all that r has of that tag.
func extend[T any](r *reader, tag uint64, list *[]*T, slab *[]T) *T {
	if len(*slab) == 0 {
		n := r.count(tag)
		if n == 1 && len(*list) == 0 {
			only, element := newPair[[1]*T, T]()
			only[0], *list = element, only[:]
			return element
		}
		*list, *slab = slices.Grow(*list, n), make([]T, n)
	}
	element := &(*slab)[0]
	*list, *slab = append(*list, element), (*slab)[1:]
	return element
}

// copies is one allocation with the bytes fields of a message, one after another.
type copies []byte

// copyAll copies parts of the input. Unlike make, bytes.Join does not first clear the memory.
func copyAll(parts ...[]byte) copies { return bytes.Join(parts, nil) }

// assign sets field to the copy of the next part. A nil part was not in the input,
// and leaves what an earlier occurrence of the message has set.
func (c *copies) assign(field *[]byte, part []byte) {
	switch n := len(part); {
	case n > 0:
		*field, *c = (*c)[:n:n], (*c)[n:]
	case part != nil:
		*field = nil
	}
}
