package backendsuite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
)

// besideSpecs act at each point at which an engine calls back, or works beside another.
var besideSpecs = []spec{
	{"keeps two open backends apart", func(t *fixture) {
		var runs []*run
		for _, name := range []string{"first", "second"} {
			own := *t
			own.dir = filepath.Join(t.dir, name)
			t.must(os.Mkdir(own.dir, 0o700))
			own.open()
			runs = append(runs, &run{fixture: &own, rows: t.series.rows})
			runs[len(runs)-1].batch(true, t.someChanges(50))
		}
		for n := range 40 {
			runs[n%2].step()
			for _, r := range runs {
				r.holds(separation, r.model)
			}
		}
	}},

	{"carries on after a defragmentation that is cancelled at any step", func(t *fixture) {
		t.open()
		var m model
		t.commit(&m, bulk(t.random, 1, 600, 4000)...)
		for step, reached := int64(1), true; reached; step += 1 + step/4 {
			t.commit(&m, t.someChanges(20)...)
			ctx := newCountdown(t.ctx, step)
			if err := t.db.Defragment(ctx); !errors.Is(err, context.Canceled) {
				t.must(err)
			}
			reached = ctx.left.Load() <= 0
			ctx.cancel()
			t.holds(rewriteKeeps, m)
			t.commit(&m, t.someChanges(20)...)
			t.reopen()
			t.holds(rewriteKeeps, m)
		}
	}},

	{"serves reads and commits at each step of its pacer", func(t *fixture) {
		rows := bulk(t.random, 1, 1500, 4000)
		p := &workingPacer{}
		t.openWith(closeKeeps, backend.Options{Pacer: p})
		var m model
		for range 2 {
			t.commit(&m, rows...)
			t.must(t.db.Sync())
		}
		_, _ = p.use(t.db, m) // no step has done anything yet
		t.must(t.db.Defragment(t.ctx))
		m, err := p.use(nil, nil)
		t.must(pacing.blame(err))
		t.reopen()
		t.holds(rewriteKeeps, m)
	}},
}

// countdown is a context that is cancelled as it is consulted for a given time.
type countdown struct {
	context.Context
	cancel func()
	left   atomic.Int64
}

func newCountdown(parent context.Context, times int64) *countdown {
	c := new(countdown)
	c.Context, c.cancel = context.WithCancel(parent)
	c.left.Store(times)
	return c
}

func (c *countdown) consult() context.Context {
	if c.left.Add(-1) == 0 {
		c.cancel()
	}
	return c.Context
}

func (c *countdown) Err() error            { return c.consult().Err() }
func (c *countdown) Done() <-chan struct{} { return c.consult().Done() }

// workingPacer commits a row and reads it in each step, while it has a backend.
type workingPacer struct {
	mu    sync.Mutex
	db    backend.Backend
	model model
	err   error
}

// use changes the backend, and returns the outcome of the steps so far.
func (p *workingPacer) use(db backend.Backend, m model) (model, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.db, p.model, m = db, m, p.model
	return m, p.err
}

func (p *workingPacer) Step() {
	// An engine may take a step for each row that a step has added.
	const maxRows, patience = 1600, 20 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.db == nil || p.err != nil || len(p.model) > maxRows {
		return
	}
	changes := []change{put(0, fmt.Sprint("step ", len(p.model)), "value")}
	p.model = p.model.with(changes)
	db, m, result := p.db, p.model, make(chan error, 1)
	go func() {
		err := commit(db, changes)
		if err == nil {
			var v backend.View
			if v, err = db.View(); err == nil {
				err = errors.Join(m.compareKeys(v, changes), v.Close())
			}
		}
		result <- err
	}()
	select {
	case p.err = <-result:
	case <-time.After(patience):
		p.err = fmt.Errorf("a commit and a read within Step have waited for %v", patience)
	}
}
