package main

import (
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/modules/server/admin"
)

// backupMemory records the peak anonymous memory of a member that uploads and checks a snapshot of
// -backup-gb, and that of the restore. Each of the member's two runs begins with a restart.
func (b *backupTrial) backupMemory(ctx context.Context) (err error) {
	keys, err := b.fillObjects(ctx)
	if err == nil {
		err = b.restartAll(ctx)
	}
	if err != nil {
		return err
	}
	name := func(phase string) string {
		return fmt.Sprintf("%s GB: peak anonymous memory %s, MiB", number(b.options.backupGB), phase)
	}
	watched, memory := startMonitor(ctx, b.Cluster, b.options.memoryCapMiB)
	defer func() { err = errors.Join(memory.close(), err) }()

	// A hash reads every row, as a snapshot does, and so fills the same caches.
	_, err = repeat(watched, 4, b.randomPut, func(ctx context.Context) error {
		return errors.Join(pause(b.options.length)(ctx), errorOf(b.client(0).HashKV(ctx, b.Members()[0].ClientURL(), 0)))
	})
	if err != nil {
		return err
	}
	b.record(name("without a backup, beside four writers and a hash"), memory.sample().peakMiB)

	if err := b.restartWithBackup(watched); err != nil {
		return err
	}
	memory.sample()
	_, err = repeat(watched, 4, b.randomPut, func(ctx context.Context) error {
		return errors.Join(pause(b.options.length)(ctx), b.awaitBackup(ctx, func(s *admin.BackupStatus) bool { return s.Newest.Revision > 0 }))
	})
	if err != nil {
		return err
	}
	b.record(name("until the first snapshot, beside four writers"), memory.sample().peakMiB)
	if err := errors.Join(b.awaitBackup(watched, isChecked), errorOf(b.awaitUploaded(watched))); err != nil {
		return err
	}
	b.record(name("from then until the first check"), memory.sample().peakMiB)

	b.Kill()
	if err := b.Members()[0].Wipe(); err != nil {
		return err
	}
	peak, err := b.restoreMemory(ctx, keys)
	if err == nil {
		b.record(name("of the restore"), peak)
	}
	return err
}

func (b *backupTrial) restoreMemory(ctx context.Context, keys int) (peakMiB float64, err error) {
	r, err := b.newMember("restored", b.system)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	restoring, err := b.startRestore(r)
	if err != nil {
		return 0, err
	}
	for !restoring.Exited() && pause(sampleInterval)(ctx) == nil {
		now, _ := anonymousMiB(restoring.PID()) // it may have just ended
		peakMiB = max(peakMiB, now)
	}
	if err := succeeded(restoring.Wait(ctx)); err != nil {
		return 0, err
	}
	if _, err := r.serve(ctx); err != nil {
		return 0, err
	}
	counted, err := r.client(0).Get(ctx, key(0), clientv3.WithRange(key(keys)), clientv3.WithCountOnly())
	if err == nil && counted.Count != int64(keys) {
		err = fmt.Errorf("the restored member has %d keys of %d", counted.Count, keys)
	}
	return peakMiB, err
}
