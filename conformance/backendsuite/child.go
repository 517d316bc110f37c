package backendsuite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

// The environment that makes a test binary act as the child: a process that commits
// numbered batches until it is killed, or its engine fails.
const (
	driverVariable = "RUNG_BACKENDSUITE_DRIVER"
	dirVariable    = "RUNG_BACKENDSUITE_DIR"
	jobVariable    = "RUNG_BACKENDSUITE_JOB"
)

// job is what a child does.
type job string

const (
	syncing       job = "commits beside Sync"
	defragmenting job = "commits beside Sync and Defragment"
	closing       job = "commits, closes and opens again"
	largeBatches  job = "commits large batches, and syncs each"
	rareSyncs     job = "commits 40 batches for each Sync"
	resting       job = "syncs what it finds, and dies"
	reading       job = "reads every row"
	rewriting     job = "defragments what it finds, and closes"
)

// event is the first word of a child's report. The number of a batch follows it.
type event string

const (
	// opened gives the last batch that the child found.
	opened event = "opened"
	// synced gives the last batch that the engine has said is durable.
	synced event = "synced"
	// misread says that the engine gave wrong rows, and no error.
	misread event = "misread"
)

// batch returns the same changes in the child and in the spec.
func (j job) batch(n int) []change {
	changes := randomChanges(rand.New(rand.NewPCG(uint64(n), 0)), 10)
	if j == largeBatches {
		changes = append(changes, manyStamps(n, 20_000, 300)...)
	}
	return slices.Concat(stamps(n)[:2], changes, stamps(n)[2:])
}

// after returns what a backend holds after the first n batches.
func (j job) after(n int) model {
	m := model{}
	for i := range n {
		m.apply(j.batch(i + 1))
	}
	return m
}

type child struct {
	driver  backend.Driver
	dir     string
	job     job
	reports *os.File
}

// serveAsChild returns only if this process is not a child.
func serveAsChild(drivers []backend.Driver) {
	name := backend.Name(os.Getenv(driverVariable))
	if name == "" {
		return
	}
	err := fmt.Errorf("the test has no driver named %q", name)
	for _, driver := range drivers {
		if driver.Name() == name {
			err = child{driver, os.Getenv(dirVariable), job(os.Getenv(jobVariable)), os.NewFile(3, "reports")}.run()
		}
	}
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// report fails once the spec has died, which ends the child.
func (c child) report(e event, n int) error {
	_, err := fmt.Fprintln(c.reports, e, n)
	return err
}

func (c child) run() error {
	db, err := c.driver.Open(c.dir, backend.Options{})
	if err != nil {
		return err
	}
	v, err := db.View()
	if err != nil {
		return err
	}
	n, err := stampOf(v)
	if err == nil {
		err = c.report(opened, n)
	}
	if err == nil && c.job == reading {
		return c.read(v, n)
	}
	if err := errors.Join(err, v.Close()); err != nil {
		return err
	}
	if c.job == rewriting {
		return errors.Join(db.Defragment(context.Background()), db.Close())
	}
	// A server may have shown what it found, so that must become durable too.
	if err := c.sync(db, n); err != nil || c.job == resting {
		return err
	}
	if c.job == syncing || c.job == defragmenting {
		return c.commitBesideSyncs(db, n)
	}
	for err == nil {
		n++
		switch err = commit(db, c.job.batch(n)); {
		case err != nil:
		case c.job == closing:
			db, err = c.reopen(db, n)
		case c.job == largeBatches || n%40 == 0:
			err = c.sync(db, n)
		}
	}
	return err
}

func (c child) sync(db backend.Backend, committed int) error {
	if err := db.Sync(); err != nil {
		return err
	}
	return c.report(synced, committed)
}

func (c child) reopen(db backend.Backend, committed int) (backend.Backend, error) {
	if err := db.Close(); err != nil {
		return nil, err
	}
	if err := c.report(synced, committed); err != nil {
		return nil, err
	}
	return c.driver.Open(c.dir, backend.Options{})
}

func (c child) commitBesideSyncs(db backend.Backend, n int) error {
	var committed atomic.Int64
	// The writer stays a bounded way ahead of the syncs, however slow they are.
	credit, failure := make(chan struct{}, 20), make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			<-credit
			for range len(credit) {
				<-credit
			}
			if err = c.sync(db, int(committed.Load())); err == nil && c.job == defragmenting {
				err = db.Defragment(context.Background())
			}
		}
		failure <- err
	}()
	for {
		n++
		if err := commit(db, c.job.batch(n)); err != nil {
			return err
		}
		committed.Store(int64(n))
		select {
		case credit <- struct{}{}:
		case err := <-failure:
			return err
		}
	}
}

// read returns the engine's errors, and reports any wrong answer that came without one.
func (c child) read(v backend.View, n int) error {
	want, scanned := c.job.after(n), model{}
	for _, t := range tables {
		cursor := v.Cursor(t, nil, nil)
		for cursor.Next() {
			scanned[place{t, string(cursor.Key())}] = string(cursor.Value())
		}
		if err := cursor.Close(); err != nil {
			return err
		}
	}
	right := maps.Equal(scanned, want)
	for p, value := range want {
		got, found, err := v.Get(p.table, []byte(p.key))
		if err != nil {
			return err
		}
		right = right && found && string(got) == value
	}
	if !right {
		return c.report(misread, n)
	}
	return nil
}
