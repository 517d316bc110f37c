package watch

import (
	"bytes"
	"cmp"
	"math/rand/v2"
)

// index finds the watchers of a key. It is an interval tree: a treap ordered
// by the start of each span, whose nodes know the highest end beneath them.
type index struct {
	root *node
}

type node struct {
	*watcher
	priority    uint32
	left, right *node
	// reach is the highest end in this subtree; nil is above every key.
	reach []byte
}

func (x *index) insert(w *watcher) {
	below, above := split(x.root, w)
	leaf := &node{watcher: w, priority: rand.Uint32(), reach: w.span.End}
	x.root = join(join(below, leaf), above)
}

func (x *index) remove(w *watcher) { x.root = x.root.without(w) }

// match visits the watchers whose spans contain key, until visit returns false.
func (x *index) match(key []byte, visit func(*watcher) bool) { x.root.match(key, visit) }

// drain empties the index, passing each watcher to visit.
func (x *index) drain(visit func(*watcher)) {
	x.root.each(visit)
	x.root = nil
}

func order(a, b *watcher) int {
	return cmp.Or(bytes.Compare(a.span.Start, b.span.Start), cmp.Compare(a.serial, b.serial))
}

// refreshed recomputes reach after a child has changed.
func (n *node) refreshed() *node {
	n.reach = n.span.End
	for _, child := range [...]*node{n.left, n.right} {
		if child != nil && n.reach != nil && (child.reach == nil || bytes.Compare(child.reach, n.reach) > 0) {
			n.reach = child.reach
		}
	}
	return n
}

// split divides a tree into the watchers before w and the others.
func split(n *node, w *watcher) (below, above *node) {
	if n == nil {
		return nil, nil
	}
	if order(n.watcher, w) < 0 {
		n.right, above = split(n.right, w)
		return n.refreshed(), above
	}
	below, n.left = split(n.left, w)
	return below, n.refreshed()
}

func join(below, above *node) *node {
	switch {
	case below == nil:
		return above
	case above == nil:
		return below
	case below.priority > above.priority:
		below.right = join(below.right, above)
		return below.refreshed()
	}
	above.left = join(below, above.left)
	return above.refreshed()
}

func (n *node) without(w *watcher) *node {
	switch {
	case n == nil:
		return nil
	case n.watcher == w:
		return join(n.left, n.right)
	case order(w, n.watcher) < 0:
		n.left = n.left.without(w)
	default:
		n.right = n.right.without(w)
	}
	return n.refreshed()
}

func (n *node) match(key []byte, visit func(*watcher) bool) (more bool) {
	for n != nil && (n.reach == nil || bytes.Compare(key, n.reach) < 0) {
		if !n.left.match(key, visit) {
			return false
		}
		if bytes.Compare(key, n.span.Start) < 0 {
			break
		}
		if n.span.EndsAfter(key) && !visit(n.watcher) {
			return false
		}
		n = n.right
	}
	return true
}

func (n *node) each(visit func(*watcher)) {
	for ; n != nil; n = n.right {
		n.left.each(visit)
		visit(n.watcher)
	}
}
