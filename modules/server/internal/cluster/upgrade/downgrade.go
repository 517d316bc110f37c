package upgrade

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// downgrader is the agent as a downgrade.Member.
type downgrader struct{ *Agent }

func (d downgrader) Migrate(ctx context.Context, target version.Version, entry consensus.Index) error {
	from, began := d.cfg.Storage.StorageVersion(), time.Now()
	d.cfg.Logger.Info("migrating the data down", "from", from, "to", target)
	if err := d.cfg.Migrator.Run(ctx, from, target, uint64(entry)); err != nil {
		return err
	}
	d.cfg.Logger.Info("migrated the data down", "from", from, "to", target, "took", time.Since(began))
	failpoint.Reach("downgrade-migrated")
	return nil
}

func (d downgrader) CutLog(ctx context.Context, through consensus.Index) error {
	if err := d.cfg.CutLog(ctx, through); err != nil {
		return err
	}
	failpoint.Reach("downgrade-log-cut")
	return nil
}

func (d downgrader) Stamp(target version.Version) error {
	if err := d.stamp(target); err != nil {
		return err
	}
	failpoint.Reach("downgrade-stamped")
	d.cfg.Logger.Info("this member's binary can now be replaced", "release", release.Name(target))
	return nil
}
