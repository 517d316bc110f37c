package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// frozenTurn is just under two of the backup's intervals. Its timer runs out while it is frozen,
// so each turn begins with an upload, and has no fewer than a steady load would.
const frozenTurn = 950 * time.Millisecond

// patientFlags keep the leader in office while its cluster is frozen.
var patientFlags = []string{"--election-timeout=5000"}

// objectUpdates is [updates] with values that compress, which costs a backup more.
var objectUpdates = updatesOf("Kubernetes update of objects that compress", func() string { return someObjects()[rand.N(len(someObjects()))] })

// someObjects are too many for compression to find one twice.
var someObjects = sync.OnceValue(func() []string {
	objects := make([]string, 50_000)
	for n := range objects {
		objects[n] = object(n)
	}
	return objects
})

// contender is a cluster that runs only in its own turns, and so does its store. No upload,
// snapshot or flush can fall into a pause, or into the other's turn.
type contender struct {
	*rig
	traffic
	name string
	// server is nil unless the cluster backs up to one.
	server   *cluster.S3
	requests int
	loaded   time.Duration
	used     time.Duration
}

// backupCost gives a workload in turns to a cluster that backs up, and to one that does not.
func backupCost(w workload) func(context.Context, *rig) error {
	return withStore(func(b *backupTrial, ctx context.Context) (err error) {
		plain, err := startRig(ctx, b.trial, b.system, b.options, b.results)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, plain.close()) }()
		if err := errors.Join(plain.restartAll(ctx), b.beginBackup(ctx)); err != nil {
			return err
		}
		without, with := &contender{rig: plain, name: ", without a backup"}, &contender{rig: b.rig, name: ", with a backup", server: b.store.server}
		both := []*contender{without, with}
		for _, c := range both {
			if c.traffic, err = w.prepare(ctx, c.rig); err != nil {
				return err
			}
			if err := c.takeTurn(ctx, w.clients, pause(frozenTurn)); err != nil {
				return err
			}
			c.requests, c.loaded, c.used = 0, 0, 0 // that was to warm up
		}
		for done := false; !done; {
			// A store answers only in its own turn.
			askAndWait := func(ctx context.Context) (err error) {
				end := time.Now().Add(frozenTurn)
				done, err = b.longEnough(ctx, with.loaded+frozenTurn)
				return errors.Join(err, pause(time.Until(end))(ctx))
			}
			if err := errors.Join(without.takeTurn(ctx, w.clients, pause(frozenTurn)), with.takeTurn(ctx, w.clients, askAndWait)); err != nil {
				return err
			}
		}
		for _, c := range both {
			if err := c.report(ctx, w); err != nil {
				return err
			}
		}
		b.record(w.name+": rate with a backup, % of that without", 100*with.rate()/without.rate())
		return errorOf(b.awaitUploaded(ctx))
	})
}

func (c *contender) takeTurn(ctx context.Context, clients int, during func(context.Context) error) error {
	before, err := c.processor()
	if err != nil {
		return err
	}
	began := time.Now()
	c.thaw()
	taken, err := repeat(ctx, clients, c.send, during)
	c.freeze()
	c.requests, c.loaded = c.requests+len(taken), c.loaded+time.Since(began)
	after, failure := c.processor()
	c.used += after - before
	return errors.Join(err, failure)
}

// processor returns the time that the members and the store have used.
func (c *contender) processor() (time.Duration, error) {
	members, err := c.serverCPU()
	if err != nil || c.server == nil {
		return members, err
	}
	store, err := processCPU(c.server.Process().PID())
	return members + store, err
}

func (c *contender) freeze() {
	for _, m := range c.Members() {
		m.Pause()
	}
	c.signalStore(syscall.SIGSTOP)
}

func (c *contender) thaw() {
	c.signalStore(syscall.SIGCONT)
	for _, m := range c.Members() {
		m.Resume()
	}
}

func (c *contender) signalStore(signal syscall.Signal) {
	if c.server != nil {
		c.server.Process().Signal(signal)
	}
}

func (c *contender) rate() float64 { return float64(c.requests) / c.loaded.Seconds() }

func (c *contender) report(ctx context.Context, w workload) error {
	c.record(w.name+c.name+perSecond, c.rate())
	c.record(w.name+c.name+processorEach, 1000*milliseconds(c.used)/float64(c.requests))
	if c.thaw(); c.finish == nil {
		return nil
	}
	return c.finish(ctx)
}
