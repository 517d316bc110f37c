package main

import (
	"context"
	"time"
)

const (
	// putOff is above the time for which either system holds writes back from its engine.
	putOff = 4500 * time.Millisecond
	// A cluster rests if it uses less than restingShare of a processor for restPeriod.
	restingShare = 0.15
	restPeriod   = 500 * time.Millisecond
)

// settle waits until the clusters have done all the work that their writes have left,
// and notes what each uses at rest.
func settle(ctx context.Context, rigs []*rig) error {
	var until time.Time
	for _, r := range rigs {
		status, err := r.Members()[0].Status(ctx)
		if err != nil {
			return err
		}
		if status.RaftIndex != r.settledIndex {
			r.settledIndex, until = status.RaftIndex, time.Now().Add(putOff)
		}
	}
	before := make([]time.Duration, len(rigs))
	for resting := until.IsZero(); !resting; {
		for i, r := range rigs {
			var err error
			if before[i], err = r.serverCPU(); err != nil {
				return err
			}
		}
		if err := pause(restPeriod)(ctx); err != nil {
			return err
		}
		resting = time.Now().After(until)
		for i, r := range rigs {
			after, err := r.serverCPU()
			if err != nil {
				return err
			}
			share := float64(after-before[i]) / float64(restPeriod)
			r.atRest, resting = min(r.atRest, share), resting && share < restingShare
		}
	}
	return nil
}
