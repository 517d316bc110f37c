package member

import (
	"context"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// followActive tells tasks whether the cluster takes writes of its own: before it
// returns, and then at each change. While it does not, the source of a move expires the
// leases and compacts.
//
// A task hears of a change a moment after it has applied. That is safe, because apply
// refuses what an inactive cluster proposes.
func followActive(env *environment, moves *move.Store, tasks ...func(active bool)) {
	tell := func(active bool) {
		for _, task := range tasks {
			task(active)
		}
	}
	state, changed := moves.Watch()
	tell(state.Phase.Owns())
	env.run(func(ctx context.Context) {
		for {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
			was := state.Phase.Owns()
			if state, changed = moves.Watch(); state.Phase.Owns() != was {
				tell(!was)
			}
		}
	})
}
