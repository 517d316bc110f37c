package offline

import (
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
	moves "github.com/rungkv/rung/modules/server/internal/state/move"
)

// checkNotMoving refuses a migration that would make a cluster forget its source,
// and serve the copy as its own.
func checkNotMoving(rows backend.Reader, target version.Version) error {
	s, err := moves.Read(rows)
	if err == nil && s.Phase.Active() && !release.All().Enabled(target, release.Moves) {
		return fmt.Errorf("cannot migrate to %s during a move, which is in the phase %s; end it with `rungctl move finalize` or `rungctl move promote`", release.Name(target), s.Phase)
	}
	return err
}
