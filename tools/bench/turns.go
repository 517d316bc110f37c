package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// turnLength is how long one system has the load before the next gets it. It is short,
// so that a drift in the machine's speed falls on all systems alike.
const turnLength = 500 * time.Millisecond

// workload is one kind of request, which a number of clients send back to back.
type workload struct {
	name    string
	clients int
	// percentile, unless it is zero, is reported of the requests' times.
	percentile float64
	// prepare stores what the requests need in one cluster.
	prepare func(context.Context, *rig) (traffic, error)
}

// traffic is a workload that is ready for one cluster.
type traffic struct {
	send request
	// finish, if not nil, checks what the requests have left, and releases what they held.
	finish func(context.Context) error
}

// unprepared is the prepare of a workload that needs nothing stored.
func unprepared(send func(r *rig, ctx context.Context, client int) error) func(context.Context, *rig) (traffic, error) {
	return func(_ context.Context, r *rig) (traffic, error) {
		return traffic{send: func(ctx context.Context, client int) error { return send(r, ctx, client) }}, nil
	}
}

// runInTurns starts a cluster of each system, and gives them each workload in turns.
func runInTurns(ctx context.Context, t trial, systems []system, opts options, results *table) (err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	rigs := make([]*rig, len(systems))
	var starting errgroup.Group
	for i, s := range systems {
		starting.Go(func() (err error) {
			rigs[i], err = startRig(ctx, t, s, opts, results)
			return err
		})
	}
	err = starting.Wait()
	defer func() {
		for _, r := range rigs {
			if r != nil {
				r.Kill()
				err = errors.Join(err, r.close())
			}
		}
	}()
	for i := 0; i < len(t.workloads) && err == nil; i++ {
		if w := t.workloads[i]; opts.workloads.MatchString(w.name) {
			if t.secure {
				w.name += ", with TLS and auth"
			}
			err = w.compare(ctx, rigs, opts.length)
		}
	}
	return err
}

// measurement is what one cluster has done with a workload.
type measurement struct {
	*rig
	traffic
	taken latencies
	// loaded is the length of the cluster's own turns.
	loaded time.Duration
	// before is the servers' processor time when the first turn of any cluster began.
	before time.Duration
}

// compare gives each cluster the workload for the same time, and records the figures.
func (w workload) compare(ctx context.Context, rigs []*rig, length time.Duration) error {
	all := make([]*measurement, len(rigs))
	for i, r := range rigs {
		all[i] = &measurement{rig: r}
	}
	each := func(do func(*measurement) error) error {
		for _, m := range all {
			if err := do(m); err != nil {
				return fmt.Errorf("%s on %s: %w", w.name, m.system.name, err)
			}
		}
		return nil
	}
	err := each(func(m *measurement) (err error) {
		if m.traffic, err = w.prepare(ctx, m.rig); err == nil {
			_, err = repeat(ctx, w.clients, m.send, pause(min(length/4, time.Second)))
		}
		return err
	})
	if err == nil {
		err = settle(ctx, rigs)
	}
	if err != nil {
		return err
	}

	var profiles errgroup.Group
	began := time.Now()
	err = each(func(m *measurement) (err error) {
		for member := range m.Members() {
			profiles.Go(func() error { return m.profile(ctx, w.name, member, length*time.Duration(len(all))) })
		}
		m.before, err = m.serverCPU()
		return err
	})
	for turns := length / turnLength; turns > 0 && err == nil; turns-- {
		// What one cluster has put off slows the next, so none always follows the same.
		rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		err = each(func(m *measurement) error { return m.takeTurn(ctx, w.clients) })
	}
	if err == nil {
		err = settle(ctx, rigs)
	}
	if err == nil {
		slices.SortFunc(all, func(a, b *measurement) int { return slices.Index(rigs, a.rig) - slices.Index(rigs, b.rig) })
		elapsed := time.Since(began)
		err = each(func(m *measurement) error { return m.report(w, elapsed) })
	}
	if err := errors.Join(err, profiles.Wait()); err != nil {
		return err
	}
	return each(func(m *measurement) error {
		if m.finish == nil {
			return nil
		}
		return m.finish(ctx)
	})
}

func (m *measurement) takeTurn(ctx context.Context, clients int) error {
	began := time.Now()
	taken, err := repeat(ctx, clients, m.send, pause(turnLength))
	m.taken, m.loaded = append(m.taken, taken...), m.loaded+time.Since(began)
	if err == nil && m.afterTurn != nil {
		err = m.afterTurn(ctx)
	}
	return err
}

// report charges the requests with all that the servers have used until they settled,
// less their use at rest outside their own turns.
func (m *measurement) report(w workload, elapsed time.Duration) error {
	after, err := m.serverCPU()
	if err != nil {
		return err
	}
	used := after - m.before - time.Duration(m.atRest*float64(elapsed-m.loaded))
	fmt.Fprintln(os.Stderr, " ", m.system.name)
	m.record(w.name+perSecond, float64(len(m.taken))/m.loaded.Seconds())
	m.record(w.name+processorEach, 1000*milliseconds(used)/float64(len(m.taken)))
	if w.percentile > 0 {
		slices.Sort(m.taken)
		m.record(fmt.Sprintf("%s: %.0fth percentile, ms", w.name, w.percentile), m.taken.percentile(w.percentile))
	}
	return nil
}

// These end the names of the figures that every workload has.
const (
	perSecond     = ": per second"
	processorEach = ": server CPU each, µs"
)
