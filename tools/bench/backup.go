package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// statusInterval keeps the questions about a backup from being a load.
const statusInterval = 250 * time.Millisecond

// backupTrial is a cluster, and a store to which it can back up.
type backupTrial struct {
	*rig
	store   *store
	keyFlag string
}

// withStore gives a trial an empty store and a key.
func withStore(run func(*backupTrial, context.Context) error) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		keyFile := filepath.Join(r.Dir(), "backup.key")
		if err := succeeded(r.Members()[0].Offline(ctx, r.Members()[0].Binary, "backup", "keygen", keyFile)); err != nil {
			return err
		}
		s, err := openStore(ctx, r.options, filepath.Join(r.Dir(), "store"))
		if err != nil {
			return err
		}
		defer s.close()
		defer r.Kill() // before its store is gone
		return run(&backupTrial{rig: r, store: s, keyFlag: "--backup-key-file=" + keyFile}, ctx)
	}
}

func succeeded(exit cluster.Exit, err error) error {
	if err == nil && exit.Code != 0 {
		return errors.New(exit.String())
	}
	return err
}

// restartWithBackup leaves every other flag of the backup at its default.
func (b *backupTrial) restartWithBackup(ctx context.Context) error {
	for _, m := range b.Members() {
		m.Flags, m.Env = []string{"--backup-to=" + b.store.url, b.keyFlag}, b.store.env
	}
	return b.restartAll(ctx)
}

func (r *rig) restartAll(ctx context.Context) error {
	if err := r.Stop(ctx); err != nil {
		return err
	}
	return r.Start(ctx)
}

// beginBackup returns once the first snapshot and the first check are done.
func (b *backupTrial) beginBackup(ctx context.Context) error {
	if err := b.restartWithBackup(ctx); err != nil {
		return err
	}
	return b.awaitBackup(ctx, isChecked)
}

func isChecked(s *admin.BackupStatus) bool { return !s.Check.Time.IsZero() }

// awaitBackup fails if the backup has a problem or a gap.
func (b *backupTrial) awaitBackup(ctx context.Context, holds func(*admin.BackupStatus) bool) error {
	for {
		status, err := b.Members()[0].RungStatus(ctx)
		if err != nil {
			return err
		}
		// A first snapshot that takes long is reported too.
		switch s := status.Backup; {
		case s.Timeline > 1 || s.Check.Problem != "" || len(s.Problems) > 0 && s.Uploaded <= s.Newest.Revision:
			return fmt.Errorf("the backup is unwell: %+v", *s)
		case holds(s):
			return nil
		}
		if err := pause(statusInterval)(ctx); err != nil {
			return err
		}
	}
}

// awaitUploaded returns the cluster's revision, once that can be restored.
func (b *backupTrial) awaitUploaded(ctx context.Context) (int64, error) {
	read, err := b.client(0).Get(ctx, prefix)
	if err != nil {
		return 0, err
	}
	return read.Header.Revision, b.awaitBackup(ctx, func(s *admin.BackupStatus) bool { return s.Newest.Revision >= read.Header.Revision })
}

// longEnough reports whether a timed phase has had its -length, and its -snapshots after the first.
func (b *backupTrial) longEnough(ctx context.Context, elapsed time.Duration) (bool, error) {
	snapshots, err := b.store.files(ctx, snapshotsFolder)
	return elapsed >= b.options.length && len(snapshots) > b.options.snapshots, err
}

// newMember prepares a cluster of one, which the caller closes.
func (b *backupTrial) newMember(name string, s system) (*rig, error) {
	binary, err := s.binaries.Release("3.7")
	if err != nil {
		return nil, err
	}
	r := &rig{system: s, options: b.options, results: b.results}
	r.Cluster, err = cluster.New(cluster.Config{
		Dir: filepath.Join(b.Dir(), name), Flags: []string{noQuotaFlag},
		Members: []cluster.Settings{{Binary: binary, Backend: s.backend, Consensus: s.consensus}},
	})
	return r, err
}

// startRestore starts the command that makes a member's directory from the backup's end.
func (b *backupTrial) startRestore(into *rig) (*cluster.Process, error) {
	m := into.Members()[0]
	args := []string{"snapshot", "restore", b.store.url, b.keyFlag, "--bump-revision=0", "--backend=" + m.Backend, "--consensus=" + m.Consensus}
	return into.StartTool(cluster.Command{Path: string(m.Binary), Args: slices.Concat(args, m.IdentityFlags()), Env: b.store.env})
}

// restoreAndServe returns the revision that the restored member serves.
func (b *backupTrial) restoreAndServe(ctx context.Context, into *rig) (int64, error) {
	restoring, err := b.startRestore(into)
	if err == nil {
		err = succeeded(restoring.Wait(ctx))
	}
	if err != nil {
		return 0, err
	}
	return into.serve(ctx)
}

// serve starts a cluster of one, and returns the revision of its first read.
func (r *rig) serve(ctx context.Context) (int64, error) {
	if err := startHealthy(ctx, r.Members()[0]); err != nil {
		return 0, err
	}
	client, err := r.Members()[0].Client(ctx)
	if err != nil {
		return 0, err
	}
	r.clients = append(r.clients, client)
	read, err := client.Get(ctx, key(0))
	if err != nil {
		return 0, err
	}
	return read.Header.Revision, nil
}

// object is about 2 KiB that compress as those of Kubernetes do.
func object(n int) string { return podLike(n) + podLike(rand.Int()) }

// fillObjects stores -backup-gb of them, and returns their number.
func (b *backupTrial) fillObjects(ctx context.Context) (int, error) {
	const samples = 1000
	size := 0
	for n := range samples {
		size += len(object(n))
	}
	count := max(1, int(b.options.backupGB*1e9*samples/float64(size)))
	return count, b.fill(ctx, count, object)
}

// idleUploads counts the files that a cluster adds while it only keeps a lease alive.
func (b *backupTrial) idleUploads(ctx context.Context) error {
	lease, err := b.client(0).Grant(ctx, 10)
	if err != nil {
		return err
	}
	if err := b.beginBackup(ctx); err != nil {
		return err
	}
	renewals, err := b.client(0).KeepAlive(ctx, lease.ID)
	if err != nil {
		return err
	}
	go func() {
		for range renewals {
		}
	}()
	before, err := b.store.files(ctx, timelineFolder)
	if err != nil {
		return err
	}
	if err := pause(b.options.idle)(ctx); err != nil {
		return err
	}
	after, err := b.store.files(ctx, timelineFolder)
	if err != nil {
		return err
	}
	b.record("Backup of an idle cluster: uploads a minute", float64(len(after)-len(before))/b.options.idle.Minutes())
	return errorOf(b.awaitUploaded(ctx))
}

func errorOf[T any](_ T, err error) error { return err }
