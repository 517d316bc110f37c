package offline

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// Conversion turns the directory that `etcdutl snapshot restore` has made into what
// `rung snapshot restore` makes of the same backup and members. A server does it as it starts.
type Conversion struct {
	Env   Env
	Dir   etcddir.Dir
	Data  etcddir.Data
	Wants datadir.Wants
}

// Check returns the refusal that Run would meet before it writes.
func (c Conversion) Check(ctx context.Context) error {
	return c.withDatabase(ctx, func(db backup.Restored, _ restoration) error {
		return datadir.PreviewRestored(c.Dir.Path, c.Wants, roomFor(db))
	})
}

// Run converts the directory, and sets etcd's files aside. It returns what became of the
// revision. If it is killed before it has renamed etcd's "member", the next run begins anew.
func (c Conversion) Run(ctx context.Context) (outcome string, err error) {
	err = c.withDatabase(ctx, func(db backup.Restored, how restoration) (err error) {
		dir, err := datadir.OpenRestored(c.Dir.Path, c.Wants, roomFor(db))
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, dir.Close()) }()
		made, err := how.fill(ctx, c.Env, dir, db.Reader)
		if err != nil {
			return err
		}
		if err := c.barEtcd(); err != nil {
			return err
		}
		failpoint.Reach("conversion-filled")
		if err := dir.Create(made.stamp, made.generation); err != nil {
			return err
		}
		outcome = made.describe(dir, how.name)
		return dir.SetEtcdAside(c.Dir.WALDir)
	})
	return outcome, err
}

// roomFor allows for pages that are half full, for the index of the keys, and for the start of the log.
func roomFor(db backup.Restored) int64 { return db.RowBytes*2 + db.Rows*128 + 16<<20 }

// barEtcd makes sure that no etcd has run on the database since it was found, nor will.
func (c Conversion) barEtcd() error {
	if err := c.Dir.Bar(); err != nil {
		return err
	}
	now, _, err := c.Dir.Find()
	if err == nil && !now.Restored {
		err = fmt.Errorf("etcd has run on %s meanwhile; start again", c.Dir.Path)
	}
	if err != nil {
		return errors.Join(err, c.Dir.Unbar())
	}
	return nil
}

func (c Conversion) withDatabase(ctx context.Context, use func(backup.Restored, restoration) error) error {
	// etcd's cluster ID stands for the token and the members that etcdutl was given.
	how := restoration{token: fmt.Sprintf("etcdutl %x", c.Data.ClusterID)}
	for _, f := range c.Data.Founders {
		how.founders = append(how.founders, membership.Founder{Name: f.Name, PeerURLs: f.PeerURLs})
		if f.ID == c.Data.MemberID {
			how.name = f.Name
		}
	}
	if err := how.chooseEngines(c.Env, c.Wants.Backend, c.Wants.Consensus); err != nil {
		return err
	}
	file, err := os.Open(c.Dir.DatabasePath())
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // nothing was written
	db, err := backup.OpenRestored(ctx, file, c.Data.Bytes)
	if err == nil {
		if db.Bumped {
			how.bump = new(uint64) // the operator has chosen the revision
		}
		err = use(db, how)
	}
	return nameBackup(c.Dir.DatabasePath(), err)
}
