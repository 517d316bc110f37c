package peerstatus

import (
	"context"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
)

// Extent is how much of its data a member reads for a survey.
type Extent string

const (
	// Whole takes as long as reading the data does, and its figures are exact.
	Whole Extent = ""
	// Sample stops after sampleBytes if the disk has room to rewrite everything. Its
	// figures are then too low, and it cannot see damage in the rest.
	Sample Extent = "sample"
)

// sampleBytes can be read well within etcdctl's default timeout, with pauses for
// clients' writes.
const sampleBytes = 16 << 20

// Survey has every reachable member try a downgrade without writing.
func (e *Exchange) Survey(ctx context.Context, target version.Version, extent Extent) map[consensus.ID]downgrade.Survey {
	return askAll(e, func(id consensus.ID) (downgrade.Survey, error) {
		if _, err := e.Ask(ctx, id); err != nil {
			return downgrade.Survey{}, err
		}
		return ask[downgrade.Survey](ctx, e, id, request{Survey: target, Extent: extent})
	})
}

func (e *Exchange) survey(ctx context.Context, target version.Version, extent Extent) downgrade.Survey {
	select {
	case e.surveying <- struct{}{}:
		defer func() { <-e.surveying }()
	case <-ctx.Done():
		return downgrade.Survey{Failure: ctx.Err().Error()}
	}
	defer e.surveyed.Store(0)
	// The quota counts values before compression, but not quite all of a row's overhead.
	used := e.cfg.Quota().UsedBytes
	mayStop := extent == Sample && diskFree(e.cfg.DataDir)-used/8 >= used
	estimate, err := e.cfg.Estimate(ctx, e.cfg.Upgrade().Storage, target, func(bytes int) bool {
		return e.surveyed.Add(int64(bytes)) <= sampleBytes || !mayStop
	})
	if err != nil {
		return downgrade.Survey{Failure: err.Error()}
	}
	return downgrade.Survey{Estimate: estimate, DiskFree: diskFree(e.cfg.DataDir)}
}
