package schema

import (
	"bytes"
	"context"
	"errors"

	"github.com/rungkv/rung/modules/core/backend"
)

// Run carries out a plan. All its state is in the backend, so an equal Run in
// another process continues where this one stopped.
type Run struct {
	Plan Plan
	// Attempt tells runs of one plan apart. It must change whenever a row
	// that the plan would rewrite may have been written since an earlier run
	// began, as when a downgrade is cancelled and later repeated.
	Attempt uint64
	// Limit ends a batch once it has read that many rows, or read and written
	// that many bytes. A batch always takes at least one row.
	Limit Volume

	// last holds, for each step, the greatest key that [Run.Survey] saw.
	last map[uint64][]byte
}

// Progress is how far a run has come.
type Progress struct {
	// Step is the number of finished steps, out of Steps.
	Step, Steps int
	// Scanned counts the rows passed so far, and Changed those of them that
	// were rewritten or deleted.
	Scanned, Changed int64
	// Total estimates what Scanned will reach. Only [Run.Survey] counts it.
	Total int64
}

// Done reports whether every step is finished.
func (p Progress) Done() bool { return p.Step >= p.Steps }

// Percent is from 0 to 100, and 100 only when the run is done.
func (p Progress) Percent() int {
	switch {
	case p.Done():
		return 100
	case p.Total == 0:
		return 0
	default:
		return int(min(p.Scanned*100/p.Total, 99))
	}
}

func (r Run) progress(c cursor) Progress {
	return Progress{Step: int(c.step), Steps: len(r.Plan.Steps), Scanned: int64(c.scanned), Changed: int64(c.changed)}
}

// Survey returns the stored progress, and counts the rows that remain. It also
// returns a run that stops at the last counted row of each table, so that the
// run ends however fast rows are appended. Rows appended after the survey must
// already be in the target's form.
func (r Run) Survey(ctx context.Context, from backend.Reader) (bounded Run, p Progress, err error) {
	c, err := r.load(from)
	if err != nil {
		return Run{}, Progress{}, err
	}
	p = r.progress(c)
	p.Total = p.Scanned
	r.last = map[uint64][]byte{}
	for ; c.step < uint64(len(r.Plan.Steps)); c.step, c.next = c.step+1, nil {
		last := bytes.Clone(c.next)
		err := scan(ctx, from, r.Plan.Steps[c.step].table, c.next, func(key, _ []byte) error {
			p.Total++
			last = append(last[:0], key...)
			return nil
		})
		if err != nil {
			return Run{}, Progress{}, err
		}
		r.last[c.step] = last
	}
	return r, p, nil
}

// Advance does one batch of work in b, which the caller commits, or discards
// after an error. It writes nothing once the run is done.
func (r Run) Advance(b backend.Batch) (Progress, error) {
	c, err := r.load(b)
	if err != nil || r.progress(c).Done() {
		return r.progress(c), err
	}
	step := r.Plan.Steps[c.step]
	changes, err := r.collect(b, step, &c)
	if err != nil {
		return Progress{}, err
	}
	for _, row := range changes {
		if step.Action == DropTable {
			err = b.Delete(step.table, row.key)
		} else {
			err = b.Put(step.table, row.key, row.value)
		}
		if err != nil {
			return Progress{}, err
		}
	}
	c.changed += uint64(len(changes))
	return r.progress(c), r.store(b, c)
}

type change struct{ key, value []byte }

// collect reads one batch of rows and moves c past them. It returns the changes
// instead of writing them, because a batch cannot be written while one of its
// cursors is open.
func (r Run) collect(from backend.Reader, step Step, c *cursor) (changes []change, err error) {
	rows := from.Cursor(step.table, c.next, nil)
	defer func() { err = errors.Join(err, rows.Close()) }()
	last, bounded := r.last[c.step]
	var spent Volume
	for rows.Next() {
		key, value := rows.Key(), rows.Value()
		if bounded && bytes.Compare(key, last) > 0 {
			break
		}
		if spent.Rows > 0 && (spent.Rows >= r.Limit.Rows || spent.Bytes >= r.Limit.Bytes) {
			c.next = bytes.Clone(key)
			return changes, nil
		}
		rewritten, changed, err := step.apply(key, value)
		if err != nil {
			return nil, err
		}
		c.scanned++
		spent.Rows++
		spent.Bytes += int64(len(key) + len(value))
		if changed {
			changes = append(changes, change{bytes.Clone(key), bytes.Clone(rewritten)})
			spent.Bytes += int64(len(rewritten))
		}
	}
	c.step, c.next = c.step+1, nil
	return changes, nil
}
