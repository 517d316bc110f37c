// Package example is a small storage engine for Rung, written to be read. It keeps
// every row in a copy-on-write tree in memory, and appends each batch to a file.
//
// It passes the backend contract, but it is no engine for production: all data
// must fit in memory, commits wait for Sync and Defragment, and damage to the file
// is taken for its end.
package example

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/rungkv/rung/modules/core/backend"
)

const journalName = "journal"

// Driver opens the engine.
type Driver struct{}

// Name returns "example", the value for --backend.
func (Driver) Name() backend.Name { return "example" }

// Open rebuilds the tree from the journal.
func (Driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	s := &store{path: filepath.Join(dir, journalName), rows: newTree()}
	data, err := os.ReadFile(s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	end, err := replay(data, s.rows)
	if err != nil {
		return nil, err
	}
	s.size = int64(end)
	if opts.ReadOnly {
		return s, nil
	}
	if s.journal, err = os.OpenFile(s.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return nil, err
	}
	if err := errors.Join(s.journal.Truncate(s.size), syncDirectory(dir)); err != nil {
		return nil, errors.Join(err, s.journal.Close())
	}
	return s, nil
}

type store struct {
	path string

	mu      sync.Mutex
	rows    *tree    // replaced by each commit, never modified
	journal *os.File // nil if read-only
	size    int64
}

func (s *store) View() (backend.View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return view{s.rows}, nil
}

func (s *store) Batch() (backend.Batch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &batch{view: view{s.rows.Copy()}, store: s}, nil
}

// commit makes a batch visible. Its frame is durable only after Sync.
func (s *store) commit(b *batch) error {
	frame := encodeFrame(b.writes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.journal.Write(frame); err != nil {
		return err
	}
	s.rows, s.size = b.rows, s.size+int64(len(frame))
	return nil
}

func (s *store) Sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journal.Sync()
}

func (s *store) Size() backend.Size {
	s.mu.Lock()
	rows, size := s.rows, backend.Size{Allocated: s.size}
	s.mu.Unlock()
	rows.Scan(func(r row) bool {
		size.InUse += int64(len(r.Key) + len(r.Value))
		return true
	})
	return size
}

// Defragment replaces the journal with one frame that holds the live rows.
func (s *store) Defragment(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	draft, err := os.OpenFile(s.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	size, err := draft.Write(encodeFrame(s.rows.Items()))
	if err = errors.Join(err, draft.Sync()); err == nil {
		err = os.Rename(draft.Name(), s.path)
	}
	if err != nil {
		return errors.Join(err, draft.Close())
	}
	old := s.journal
	s.journal, s.size = draft, int64(size)
	return errors.Join(syncDirectory(filepath.Dir(s.path)), old.Close())
}

func (s *store) Close() error {
	if s.journal == nil {
		return nil
	}
	return errors.Join(s.Sync(), s.journal.Close())
}

func syncDirectory(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
