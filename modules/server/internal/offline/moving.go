package offline

import (
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
	moves "github.com/rungkv/rung/modules/server/internal/state/move"
)

// checkNotMoving refuses a migration that would make a cluster forget its source,
// and serve the copy as its own, or lose its password on a source that it has closed.
func checkNotMoving(rows backend.Reader, target version.Version) error {
	s, err := moves.Read(rows)
	lacks := func(f version.Feature) bool { return !release.All().Enabled(target, f) }
	if s.Phase.Active() && lacks(release.Moves) || s.NeedsSafeguards() && lacks(release.ClosedSource) {
		return fmt.Errorf("cannot migrate to %s during a move, which is in the phase %s; end it with `rungctl move finalize` or `rungctl move promote`", release.Name(target), s.Phase)
	}
	return err
}
