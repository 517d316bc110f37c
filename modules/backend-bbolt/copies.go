package bbolt

import (
	"path/filepath"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/host"
)

// maxCopyGrowth bounds what the file grows by for the sake of one copy.
const maxCopyGrowth = 256 << 20

// copyGuard keeps a copy of the open file whole. A copy reads the meta pages first, and
// the pages that those name must not be used again until it has ended.
//
// The store's disk mutex guards it.
type copyGuard struct {
	// copies may be nil.
	copies  backend.Copies
	path    string
	copying bool
	held    *base
}

func newCopyGuard(dir string, copies backend.Copies) copyGuard {
	return copyGuard{copies: copies, path: filepath.Join(dir, fileName)}
}

// keepName leaves an empty file under a name that a copy may have listed.
func (g *copyGuard) keepName(files host.Files, path string) {
	if g.copies != nil {
		_ = host.CreateEmpty(files, path, 0o600) // the backend does not need it
	}
}

// replace is told that a write-out has replaced old, which is still in use. A copy that has
// begun since the last call has read old's meta page or a later one.
func (g *copyGuard) replace(old, next *base) error {
	was := g.copying
	g.copying = g.copies != nil && g.copies.Reading(g.path)
	switch {
	case g.copying && !was && old.file == next.file:
		g.held = old.share()
	case g.held != nil && (!g.copying || g.held.file != next.file || next.size.Allocated > g.held.size.Allocated+maxCopyGrowth):
		return g.release()
	}
	return nil
}

func (g *copyGuard) release() error {
	held := g.held
	if g.held = nil; held == nil {
		return nil
	}
	return held.Close()
}
