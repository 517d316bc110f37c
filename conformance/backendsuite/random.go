package backendsuite

import (
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

// randomRun mixes every operation, and keeps some old views to check again.
type randomRun struct {
	*fixture
	model model
	held  []heldView
}

type heldView struct {
	backend.Reader
	close func() error
	model model
}

func (r *randomRun) step() {
	switch roll := r.random.IntN(100); {
	case roll < 55:
		r.batch()
	case roll < 62 && len(r.held) > 0:
		v := r.held[r.random.IntN(len(r.held))]
		r.must(v.model.probe(v, r.random))
	case roll < 75:
		r.read(func(v backend.Reader) { r.must(r.model.probe(v, r.random)) })
	case roll < 85:
		v, closeView := r.view()
		r.held = append(r.held, heldView{v, closeView, maps.Clone(r.model)})
	case roll < 93 && len(r.held) > 0:
		r.release(r.random.IntN(len(r.held)))
	case roll < 98:
		r.must(r.db.Sync())
	case roll < 99:
		r.must(r.db.Defragment(r.ctx))
	default:
		for len(r.held) > 0 {
			r.release(0)
		}
		r.reopen()
	}
}

func (r *randomRun) batch() {
	r.attempt(func(b backend.Batch) bool {
		next := maps.Clone(r.model)
		for range 2 {
			changes := randomChanges(r.random, r.random.IntN(15))
			r.must(apply(b, changes))
			next.apply(changes)
			r.must(next.probe(b, r.random))
		}
		if r.random.IntN(8) == 0 {
			return false
		}
		r.model = next
		return true
	})
}

func (r *randomRun) release(i int) {
	v := r.held[i]
	r.must(v.model.compare(v))
	r.must(v.close())
	r.held = slices.Delete(r.held, i, i+1)
}
