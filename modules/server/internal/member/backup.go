package member

import (
	"context"
	"errors"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/cluster/uploader"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
)

// openBackup reads the keys and the credentials. It does not reach the store, which may be down.
func (env *environment) openBackup() error {
	flags := env.cfg.Backup
	if flags.To.IsZero() {
		return nil
	}
	keys, badKeys := timeline.ReadKeys(flags.KeyFile)
	store, badStore := objectstore.Open(flags.To, env.host, env.environ)
	if badStore == nil {
		env.backup = timeline.Backup{Store: store, Keys: keys}
		env.onStop(func() error { store.Close(); return nil })
	}
	return errors.Join(badKeys, badStore)
}

func (bg *background) prepareBackup(env *environment, r *replica) {
	flags := env.cfg.Backup
	if flags.To.IsZero() {
		return
	}
	bg.backup = uploader.New(uploader.Config{
		URL: flags.To, Store: env.backup.Store, KeyFile: flags.KeyFile, Keys: env.backup.Keys,
		Retention: flags.Retention, CheckInterval: flags.CheckInterval, Hold: flags.Hold, QuotaBytes: env.cfg.QuotaBytes,
		Self: r.stamp.MemberID, ClusterID: r.stamp.ClusterID, Founders: r.history.Known,
		Parts: r.state, Machine: r.machine, Journal: r.journal, Scratch: r.scratch, FreeBytes: func() int64 { return space.Free(r.dir.Path()) },
		Leadership: &r.leadership, Barrier: r.barrier.Wait, AwaitsSeeding: r.awaitsSeeding, Host: env.host, Logger: env.logger,
		Ask: func(ctx context.Context, id consensus.ID) (*admin.BackupStatus, error) {
			report, err := bg.reports.Ask(ctx, id)
			return report.Backup, err
		},
	})
	r.state.Keys.DelayRemoval(bg.backup.Hold)
	env.metrics.Registerer().MustRegister(bg.backup.Collectors()...)
}

// startBackup waits for the member's announcement. A restored cluster, or a copy of another, has
// made its revision jump by then, and so does not pass for the original.
func (bg *background) startBackup(env *environment) {
	if bg.backup == nil {
		return
	}
	env.run(func(ctx context.Context) {
		select {
		case <-bg.agent.Announced():
			bg.backup.Run(ctx)
		case <-ctx.Done():
		}
	})
}

func (bg *background) backupStatus() *admin.BackupStatus {
	if bg.backup == nil {
		return nil
	}
	return bg.backup.Status()
}
