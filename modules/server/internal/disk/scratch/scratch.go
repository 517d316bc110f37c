// Package scratch opens backends that last only until they are closed.
package scratch

import (
	"errors"
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
)

// spareBytes are left for the member's own writes, besides as much again as a backend needs.
const spareBytes = 64 << 20

// Backends makes backends in a directory.
type Backends struct {
	Driver backend.Driver
	Dir    string
}

// Open returns an empty backend for about so many bytes, unless they would crowd the disk.
func (s Backends) Open(bytes int64) (backend.Backend, error) {
	if free, needed := space.Free(s.Dir), 2*bytes+spareBytes; free >= 0 && free < needed {
		return nil, fmt.Errorf("that needs %d MiB free in %s", needed>>20, s.Dir)
	}
	dir, err := os.MkdirTemp(s.Dir, "backend-")
	if err != nil {
		return nil, err
	}
	opened, err := s.Driver.Open(dir, backend.Options{})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return temporary{opened, dir}, nil
}

type temporary struct {
	backend.Backend
	dir string
}

// Close deletes the backend.
func (t temporary) Close() error { return errors.Join(t.Backend.Close(), os.RemoveAll(t.dir)) }
