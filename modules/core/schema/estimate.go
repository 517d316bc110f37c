package schema

import (
	"context"
	"errors"

	"github.com/rungkv/rung/modules/core/backend"
)

// Volume is an amount of data.
type Volume struct {
	Rows  int64 `json:"rows"`
	Bytes int64 `json:"bytes"`
}

// StepEstimate is what one step would do.
type StepEstimate struct {
	Step
	// Scanned counts the rows of the step's table.
	Scanned int64 `json:"scanned"`
	// Changed counts the rows that it would change, at their present size.
	Changed Volume `json:"changed"`
	// BytesAfter is the size that those rows would have.
	BytesAfter int64 `json:"bytes_after"`
}

// Estimate is the result of a dry run.
type Estimate struct {
	Steps []StepEstimate `json:"steps"`
	// Rewritten is what would be encoded anew with nothing lost.
	Rewritten Volume `json:"rewritten"`
	// Dropped counts the rows that would lose a field or be deleted, and the
	// bytes that would go.
	Dropped Volume `json:"dropped"`
	// DiskNeeded is the size of all that would be written. An engine may need
	// that much free space, as it keeps the old rows for a while.
	DiskNeeded int64 `json:"disk_needed"`
}

// Estimate reads every row that the plan would, and writes nothing.
func (p Plan) Estimate(ctx context.Context, r backend.Reader) (Estimate, error) {
	var total Estimate
	for i := range p.Steps {
		e, err := p.estimateStep(ctx, r, i)
		if err != nil {
			return Estimate{}, err
		}
		total.Steps = append(total.Steps, e)
		total.DiskNeeded += e.BytesAfter
		if e.Action == Reencode {
			total.Rewritten.Rows += e.Changed.Rows
			total.Rewritten.Bytes += e.Changed.Bytes
		} else {
			total.Dropped.Rows += e.Changed.Rows
			total.Dropped.Bytes += max(e.Changed.Bytes-e.BytesAfter, 0)
		}
	}
	return total, nil
}

func (p Plan) estimateStep(ctx context.Context, r backend.Reader, i int) (StepEstimate, error) {
	e := StepEstimate{Step: p.Steps[i]}
	err := scan(ctx, r, e.table, nil, func(key, value []byte) error {
		// A step sees a row as the earlier ones would have left it.
		for _, earlier := range p.Steps[:i] {
			if earlier.table != e.table {
				continue
			}
			rewritten, changed, err := earlier.apply(key, value)
			if err != nil {
				return err
			}
			if changed {
				value = rewritten
			}
		}
		e.Scanned++
		rewritten, changed, err := e.apply(key, value)
		if changed {
			e.Changed.Rows++
			e.Changed.Bytes += int64(len(key) + len(value))
			if e.Action != DropTable {
				e.BytesAfter += int64(len(key) + len(rewritten))
			}
		}
		return err
	})
	return e, err
}

func scan(ctx context.Context, r backend.Reader, t backend.Table, from []byte, visit func(key, value []byte) error) error {
	c := r.Cursor(t, from, nil)
	err := ctx.Err()
	for err == nil && c.Next() {
		if err = visit(c.Key(), c.Value()); err == nil {
			err = ctx.Err()
		}
	}
	return errors.Join(err, c.Close())
}
