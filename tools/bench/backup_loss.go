package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// lookInterval is the mean time between two looks at the store.
const lookInterval = 50 * time.Millisecond

// acknowledgement is the answer to a put.
type acknowledgement struct {
	revision int64
	key      int
	at       time.Time
}

// ledger holds what each client was told, in order.
type ledger [manyClients][]acknowledgement

func (l *ledger) puts(r *rig) request {
	return func(ctx context.Context, client int) error {
		n := rand.N(keyCount)
		put, err := r.client(client).Put(ctx, key(n), randomValue(valueSize))
		if err == nil {
			l[client] = append(l[client], acknowledgement{put.Header.Revision, n, time.Now()})
		}
		return err
	}
}

// split divides a client's puts into those through a revision, and the rest.
func split(puts []acknowledgement, revision int64) (through, after []acknowledgement) {
	i := sort.Search(len(puts), func(i int) bool { return puts[i].revision > revision })
	return puts[:i], puts[i:]
}

// oldestAfter returns the age, at a time, of the oldest acknowledged put after a revision, or zero.
func (l *ledger) oldestAfter(revision int64, at time.Time) (age time.Duration) {
	for _, puts := range l {
		if _, after := split(puts, revision); len(after) > 0 {
			age = max(age, at.Sub(after[0].at))
		}
	}
	return age
}

// exposure measures what a loss of every disk would cost, at random instants of a saturating load.
func (b *backupTrial) exposure(ctx context.Context) error {
	if err := b.beginBackup(ctx); err != nil {
		return err
	}
	type look struct {
		segment int
		// at is after the store's answer, so a slow answer counts against the backup.
		at time.Time
	}
	var looks []look
	var acknowledged ledger
	began := time.Now()
	taken, err := repeat(ctx, manyClients, acknowledged.puts(b.rig), func(ctx context.Context) (err error) {
		for segment, done := 1, false; !done && err == nil; {
			if err = pause(time.Duration(rand.ExpFloat64() * float64(lookInterval)))(ctx); err == nil {
				segment, err = b.store.lastSegment(ctx, segment)
			}
			if looks = append(looks, look{segment, time.Now()}); err == nil && len(looks)%20 == 0 {
				done, err = b.longEnough(ctx, time.Since(began))
			}
		}
		return err
	})
	elapsed := time.Since(began)
	if err := errors.Join(err, errorOf(b.awaitUploaded(ctx))); err != nil {
		return err
	}

	var ages latencies
	revisions := map[int]int64{}
	for _, l := range looks {
		if revisions[l.segment] == 0 {
			if revisions[l.segment], err = b.store.revision(ctx, segmentName(l.segment)); err != nil {
				return err
			}
		}
		ages = append(ages, acknowledged.oldestAfter(revisions[l.segment], l.at))
	}
	slices.Sort(ages)
	const name = "Oldest put that the backup lacks: "
	b.record(name+"median, ms", ages.percentile(50))
	b.record(name+"99th percentile, ms", ages.percentile(99))
	b.recordAs(worst, name+"maximum, ms", ages.percentile(100))
	b.recordAs(total, name+"instants", float64(len(ages)))
	b.record(name+"puts a second", float64(len(taken))/elapsed.Seconds())
	return nil
}

// loseEveryDisk kills the members under a saturating load, deletes their data, and restores the backup.
func (b *backupTrial) loseEveryDisk(ctx context.Context) error {
	if err := b.beginBackup(ctx); err != nil {
		return err
	}
	var acknowledged ledger
	var killed time.Time
	loaded, stop := context.WithCancel(ctx)
	defer stop()
	_, err := repeat(loaded, manyClients, acknowledged.puts(b.rig), func(ctx context.Context) error {
		if err := pause(b.options.length + rand.N(time.Second))(ctx); err != nil {
			return err
		}
		killed = time.Now()
		b.Kill()
		stop()
		return nil
	})
	if killed.IsZero() {
		return err
	}
	for _, m := range b.Members() {
		if err := m.Wipe(); err != nil {
			return err
		}
	}

	restored, err := b.newMember("restored", b.system)
	if err != nil {
		return err
	}
	revision, err := b.restoreAndServe(ctx, restored)
	if err == nil {
		err = acknowledged.expectKept(ctx, restored.client(0), revision)
	}
	if err == nil {
		const name = "Oldest put that was lost with every disk: "
		age := milliseconds(acknowledged.oldestAfter(revision, killed))
		b.record(name+"median, ms", age)
		b.recordAs(worst, name+"maximum, ms", age)
	}
	return errors.Join(err, restored.close())
}

// expectKept reads back each client's last put through a revision.
func (l *ledger) expectKept(ctx context.Context, from *clientv3.Client, revision int64) error {
	for client, puts := range l {
		kept, _ := split(puts, revision)
		if len(kept) == 0 {
			return fmt.Errorf("revision %d is before every put of client %d", revision, client)
		}
		last := kept[len(kept)-1]
		read, err := from.Get(ctx, key(last.key), clientv3.WithRev(last.revision))
		if err != nil {
			return err
		}
		if len(read.Kvs) != 1 || read.Kvs[0].ModRevision != last.revision {
			return fmt.Errorf("the restored member lacks the put of %s at revision %d", key(last.key), last.revision)
		}
	}
	return nil
}
