package backendsuite

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

// The environment that makes a test binary act as the child: a process that commits
// numbered batches until it is killed, or its engine fails.
const (
	driverVariable = "RUNG_BACKENDSUITE_DRIVER"
	dirVariable    = "RUNG_BACKENDSUITE_DIR"
	jobVariable    = "RUNG_BACKENDSUITE_JOB"
	seriesVariable = "RUNG_BACKENDSUITE_SERIES"
)

// job is what a child does.
type job string

const (
	syncing       job = "commits beside Sync"
	defragmenting job = "commits beside Sync and Defragment"
	resting       job = "syncs what it finds, and dies"
	reading       job = "reads every row"
	rewriting     job = "defragments what it finds, and closes"
	overlapping   job = "commits, syncs and defragments while earlier syncs are held"
	touring       job = "commits, syncs, defragments and closes in each order"
	growing       job = "commits tens of megabytes, with and without syncs"
	repeating     job = "defragments after each commit"
	varied        job = "commits, syncs, defragments and closes"
	brief         job = "commits one batch and syncs it"
	recovering    job = "recovers, syncs, and dies with unsynced batches"
)

// scripts has a letter for each call of a job: Commit, Sync, Defragment, and R to close and reopen.
// A synced commit after D or R depends on whatever that call has left unsynced.
var scripts = map[job]string{
	touring:    "CS CCCCCCS CD CS CR CS D CS R D CCS CS CS CS CS CS CS CS CS R CS CCCCCC",
	growing:    "CS CCCCCCS CS CS D CR",
	repeating:  "CD CD CD CD CD CD",
	varied:     "CS D CR",
	brief:      "CS",
	recovering: "CS CCCCCC",
}

// event is the first word of a child's report. The number of a batch follows it.
type event string

const (
	// opened gives the last batch that the child found.
	opened event = "opened"
	// synced gives the last batch that the engine has said is durable.
	synced event = "synced"
	// misread says that the engine gave wrong rows, and no error.
	misread event = "misread"
	// caughtUp is the spec's own, and follows the reports so far.
	caughtUp event = "caught-up"
)

type child struct {
	driver  backend.Driver
	dir     string
	job     job
	series  *series
	reports *os.File
}

// serveAsChild returns only if this process is not a child.
func serveAsChild(drivers []backend.Driver) {
	name := backend.Name(os.Getenv(driverVariable))
	if name == "" {
		return
	}
	var seed uint64
	var large bool
	_, _ = fmt.Sscan(os.Getenv(seriesVariable), &seed, &large) // startChild has set it
	err := fmt.Errorf("the test has no driver named %q", name)
	for _, driver := range drivers {
		if driver.Name() == name {
			err = child{driver, os.Getenv(dirVariable), job(os.Getenv(jobVariable)), newSeries(seed, large), os.NewFile(3, "reports")}.run()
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
	switch c.job {
	case syncing, defragmenting:
		return c.commitBesideSyncs(db, n)
	case overlapping:
		return c.overlapSyncs(db, n)
	default:
		return c.follow(scripts[c.job], db, n)
	}
}

func (c child) follow(script string, db backend.Backend, n int) (err error) {
	for i := 0; i < len(script) && err == nil; i++ {
		switch script[i] {
		case 'C':
			n++
			err = commit(db, c.series.batch(n))
		case 'S':
			err = c.sync(db, n)
		case 'D':
			err = db.Defragment(context.Background())
		case 'R':
			db, err = c.reopen(db, n)
		}
	}
	return err
}

// overlapSyncs commits a batch and calls Sync whenever the spec holds a sync of the disk.
// The held sync began before that commit, and so does not cover it.
func (c child) overlapSyncs(db backend.Backend, first int) error {
	const batches = 30
	held := make(chan struct{})
	go func() {
		for input := bufio.NewReader(os.Stdin); ; {
			if _, err := input.ReadByte(); err != nil {
				return
			}
			select {
			case held <- struct{}{}:
			default:
			}
		}
	}()
	var calls sync.WaitGroup
	errs := make([]error, 2*batches)
	for i := range batches {
		n := first + 1 + i
		if err := commit(db, c.series.batch(n)); err != nil {
			return err
		}
		returned := make(chan struct{})
		calls.Go(func() {
			defer close(returned)
			errs[i] = c.sync(db, n)
		})
		if i >= batches/2 && i%5 < 2 {
			calls.Go(func() { errs[batches+i] = db.Defragment(context.Background()) })
		}
		select {
		case <-held:
		case <-returned:
		}
	}
	calls.Wait()
	return errors.Join(append(errs, db.Close())...)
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
		if err := commit(db, c.series.batch(n)); err != nil {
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
	var scanned model
	for _, t := range tables {
		cursor := v.Cursor(t, nil, nil)
		for cursor.Next() {
			scanned = append(scanned, put(t, string(cursor.Key()), string(cursor.Value())))
		}
		if err := cursor.Close(); err != nil {
			return err
		}
	}
	right := slices.Equal(scanned, c.series.after(n))
	for _, row := range c.series.after(n) {
		got, found, err := v.Get(row.table, []byte(row.key))
		if err != nil {
			return err
		}
		right = right && found && string(got) == row.value
	}
	if !right {
		return c.report(misread, n)
	}
	return nil
}
