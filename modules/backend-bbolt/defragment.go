package bbolt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"sort"

	"github.com/rungkv/rung/modules/core/backend"
)

const (
	// rewriteStep is how many bytes are copied between two write-outs.
	rewriteStep = 4 << 20
	// rowOverhead is roughly what a row takes in memory besides its bytes.
	rowOverhead = 80
)

// rewrite copies the rows to a new file, in steps between which write-outs go
// on. The copy equals the live file for all keys before next: each step extends
// it from the live file, and each write-out is repeated on the part copied.
//
// The store's disk mutex guards it.
type rewrite struct {
	to   *file
	next backend.Row
	err  error
}

// follow applies the rows of a write-out to the part that has been copied.
func (r *rewrite) follow(rows []backend.Row) {
	if r.err == nil {
		copied := sort.Search(len(rows), func(i int) bool {
			return cmp.Or(cmp.Compare(rows[i].Table, r.next.Table), bytes.Compare(rows[i].Key, r.next.Key)) >= 0
		})
		r.err = r.to.write(rows[:copied])
	}
}

// step copies some more rows, and reports whether they were the last.
func (r *rewrite) step(from *base) (done bool, err error) {
	if r.err != nil {
		return false, r.err
	}
	defer catch(&err)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	var rows []backend.Row
	size, start := 0, r.next.Key
	for t := int(r.next.Table); t < len(from.buckets); t, start = t+1, nil {
		if from.buckets[t] == nil {
			continue
		}
		w := newWalker(backend.Table(t), from.buckets[t], from.free)
		for err = w.seek(start); err == nil && w.key != nil; err = w.next() {
			if size >= rewriteStep {
				r.next = backend.Row{Table: w.table, Key: bytes.Clone(w.key)}
				return false, r.to.write(rows)
			}
			rows = append(rows, backend.Row{Table: w.table, Key: w.key, Value: w.value})
			size += rowOverhead + len(w.key) + len(w.value)
		}
		if err != nil {
			return false, err
		}
	}
	return true, r.to.write(rows)
}

// Defragment replaces the file with a compact copy. Older views keep the replaced
// file, and its space, until they are closed.
func (s *store) Defragment(ctx context.Context) error {
	if err := s.defragmenting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.defragmenting.Release(1)
	temp, err := createTemp(s.files, s.dir, s.Size().Allocated)
	if err == nil {
		err = errors.Join(s.rewriteTo(ctx, temp), temp.release())
	}
	if err = errors.Join(err, removeTemp(s.dir)); err != nil {
		return fmt.Errorf("defragment the bbolt backend in %s: %w", s.dir, explain(err))
	}
	s.copies.keepName(s.files, filepath.Join(s.dir, tempName))
	return nil
}

func (s *store) rewriteTo(ctx context.Context, temp *file) error {
	r := &rewrite{to: temp}
	for {
		if over, err := s.advance(ctx, r); over {
			return err
		}
		s.pace()
	}
}

// advance takes one step of r, and switches to its file after the last.
func (s *store) advance(ctx context.Context, r *rewrite) (over bool, err error) {
	s.disk.Lock()
	defer s.disk.Unlock()
	s.rewrite = nil

	s.mu.Lock()
	from, failure := s.latest, s.failure
	s.mu.Unlock()
	if err := errors.Join(failure, ctx.Err()); err != nil {
		return true, err
	}
	done, err := r.step(from)
	if err != nil {
		return true, err
	}
	if !done {
		s.rewrite = r
		return false, nil
	}
	if err = publishTemp(s.files, s.dir); err == nil {
		err = s.rebase(r.to)
	}
	if err != nil {
		// It is unknown which file a restart would find.
		return true, s.fail(err)
	}
	return true, nil
}
