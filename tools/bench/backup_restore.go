package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/rungkv/rung/internal/cluster"
)

// restoreRace restores a snapshot and the revisions after it, and has etcd reach the same revision
// from the same snapshot. Both clocks stop when a member serves that revision.
func (b *backupTrial) restoreRace(ctx context.Context) error {
	keys, err := b.fillObjects(ctx)
	if err != nil {
		return err
	}
	file := filepath.Join(b.Dir(), "snapshot.db")
	if err := errors.Join(saveSnapshot(ctx, b.client(0), file), b.beginBackup(ctx)); err != nil {
		return err
	}
	if err := b.putLater(ctx, keys); err != nil {
		return err
	}
	last, err := b.awaitUploaded(ctx)
	if err != nil {
		return err
	}
	b.Kill()
	if err := errors.Join(b.expectOnlySnapshotAt(ctx, last-int64(b.options.revisions)), b.Members()[0].Wipe()); err != nil {
		return err
	}

	race := func(s system, restore func(*rig) (int64, error)) error {
		r, err := b.newMember("restored", s)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("Restore of %s GB and %d later revisions", number(b.options.backupGB), b.options.revisions)
		err = r.timed(name, func() error {
			revision, err := restore(r)
			if err == nil && revision != last {
				err = fmt.Errorf("%s serves revision %d, and the last is %d", s.name, revision, last)
			}
			return err
		})
		if err == nil {
			err = (&sizeTrial{keys: keys}).holdsEveryKey(ctx, r.Members()[0])
		}
		return errors.Join(err, r.close())
	}
	return errors.Join(
		race(system{name: control, binaries: b.options.etcd}, func(r *rig) (int64, error) { return r.restoreAndReplay(ctx, file, keys) }),
		race(b.system, func(r *rig) (int64, error) { return b.restoreAndServe(ctx, r) }))
}

func saveSnapshot(ctx context.Context, from *clientv3.Client, path string) error {
	snapshot, err := from.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Snapshot.Close() }()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(errorOf(io.Copy(file, snapshot.Snapshot)), file.Sync(), file.Close())
}

// putLater sends -revisions puts of small values, to keys all over the store. Every call sends the
// same, from many clients at once, so only neighbours can change places.
func (r *rig) putLater(ctx context.Context, keys int) error {
	var next atomic.Uint64
	clients, ctx := errgroup.WithContext(ctx)
	for client := range manyClients {
		clients.Go(func() error {
			for n := next.Add(1); n <= uint64(r.options.revisions); n = next.Add(1) {
				random := rand.New(rand.NewPCG(n, n))
				if _, err := r.client(client).Put(ctx, key(random.IntN(keys)), valueFrom(random.Uint64, valueSize)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return clients.Wait()
}

// expectOnlySnapshotAt makes sure that a restore replays all that follows a revision.
func (b *backupTrial) expectOnlySnapshotAt(ctx context.Context, want int64) error {
	snapshots, err := b.store.files(ctx, snapshotsFolder)
	if err != nil {
		return err
	}
	if len(snapshots) != 1 {
		return fmt.Errorf("the backup has %d snapshots, so a restore would not replay every revision; lower -revisions, or raise -backup-gb", len(snapshots))
	}
	revision, err := b.store.revision(ctx, snapshots[0])
	if err == nil && revision != want {
		err = fmt.Errorf("the snapshot is of revision %d, and not of %d", revision, want)
	}
	return err
}

// restoreAndReplay returns the revision that etcd has reached.
func (r *rig) restoreAndReplay(ctx context.Context, file string, keys int) (int64, error) {
	m, began := r.Members()[0], time.Now()
	server, err := filepath.EvalSymlinks(string(m.Binary))
	if err != nil {
		return 0, err
	}
	etcdutl := cluster.Binary(filepath.Join(filepath.Dir(server), "etcdutl"))
	if err := succeeded(m.Offline(ctx, etcdutl, append([]string{"snapshot", "restore", file}, m.IdentityFlags()...)...)); err != nil {
		return 0, err
	}
	if _, err := r.serve(ctx); err != nil {
		return 0, err
	}
	r.record("Restore of the snapshot alone, s", time.Since(began).Seconds())
	if err := r.putLater(ctx, keys); err != nil {
		return 0, err
	}
	read, err := r.client(0).Get(ctx, key(0))
	if err != nil {
		return 0, err
	}
	return read.Header.Revision, nil
}
