package join

import (
	"context"
	"net/http"
	"slices"
	"sync"
)

// ListedURLs returns the peer URLs of the members that any of the given peers knows
// of. It leaves out the peers that do not answer within a second.
func (j Joiner) ListedURLs(ctx context.Context, peers []string) []string {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	listed := make([][]string, len(peers))
	var wg sync.WaitGroup
	for i, address := range peers {
		wg.Go(func() {
			if list, err := fetch[memberList](ctx, j, http.MethodGet, address+membersRoute+"?stale", nil); err == nil {
				for _, m := range list.Members {
					listed[i] = append(listed[i], m.PeerURLs...)
				}
			}
		})
	}
	wg.Wait()
	return slices.Concat(listed...)
}
