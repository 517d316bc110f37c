package peerstatus

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
)

// Extent is how much of its data a member reads for a survey.
type Extent string

const (
	// Whole takes as long as reading the data does, and its figures are exact.
	Whole Extent = ""
	// Sample stops after sampleBytes or sampleTime if the disk has room to rewrite everything. Its
	// figures are then too low, and it cannot see damage in the rest.
	Sample Extent = "sample"
)

// A sample ends well within etcdctl's default timeout. Its bytes are stored ones,
// which may decompress to far more.
const (
	sampleBytes = 16 << 20
	sampleTime  = time.Second
)

// Survey has every reachable member try a downgrade without writing.
func (e *Exchange) Survey(ctx context.Context, target version.Version, extent Extent) map[consensus.ID]downgrade.Survey {
	return askAll(e, func(id consensus.ID) (downgrade.Survey, error) {
		report, err := e.Ask(ctx, id)
		if err != nil {
			return downgrade.Survey{}, err
		}
		reply, err := ask[surveyReply](ctx, e, id, request{Survey: target, Extent: extent, Flags: true})
		if err == nil && !reply.Flags {
			reply.RefusedFlag = e.cfg.ProbeRefusedFlag(ctx, id, report.Range.Newest, target)
		}
		return reply.Survey, err
	})
}

type surveyReply struct {
	downgrade.Survey
	// Flags says that the member has checked its flags.
	Flags bool `json:"flags,omitempty"`
}

// withFlags adds to a survey the flag of this member that the target would refuse. An
// asker whose build does not know that field gets it as a failure, which stops its
// downgrade.
func (e *Exchange) withFlags(survey downgrade.Survey, r request) surveyReply {
	survey.RefusedFlag = e.cfg.RefusedFlag(r.Survey)
	if survey.RefusedFlag != "" && !r.Flags && survey.Failure == "" {
		survey.Failure = "only because it runs with " + survey.RefusedFlag + "; a restart without that setting is enough"
	}
	return surveyReply{Survey: survey, Flags: true}
}

// survey fails only if ctx ends, which says nothing about the data.
func (e *Exchange) survey(ctx context.Context, target version.Version, extent Extent) (downgrade.Survey, error) {
	// The quota counts values before compression, but not quite all of a row's overhead.
	if used := e.cfg.Quota().UsedBytes; extent == Sample && space.Free(e.cfg.DataDir)-used/8 >= used {
		began, read := time.Now(), 0
		return e.estimate(ctx, target, func(bytes int) bool {
			read += bytes
			return read <= sampleBytes && time.Since(began) < sampleTime
		})
	}
	if err := e.surveying.Acquire(ctx, 1); err != nil {
		return downgrade.Survey{}, err
	}
	defer e.surveying.Release(1)
	defer e.surveyed.Store(0)
	return e.estimate(ctx, target, func(bytes int) bool {
		e.surveyed.Add(int64(bytes))
		return true
	})
}

func (e *Exchange) estimate(ctx context.Context, target version.Version, next func(bytes int) bool) (downgrade.Survey, error) {
	estimate, err := e.cfg.Estimate(ctx, e.cfg.Upgrade().Storage, target, next)
	if err != nil {
		return downgrade.Survey{Failure: err.Error()}, ctx.Err()
	}
	return downgrade.Survey{Estimate: estimate, DiskFree: space.Free(e.cfg.DataDir)}, nil
}
