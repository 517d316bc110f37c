package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

const unencryptedInside = "the continuous backup, and would not be encrypted"

// writeFile writes a point of a continuous backup as etcd's snapshot file.
func (f restoreFlags) writeFile(ctx context.Context, env Env, driver backend.Driver, url string) error {
	if info, err := os.Stat(f.toFile); err == nil && info.Mode().IsRegular() {
		return fmt.Errorf("%q exists; name a new file to write", f.toFile)
	}
	return env.withContinuous(ctx, url, f.key, func(c continuous) (err error) {
		if err := checkDestination(f.toFile, c.url.Dir(), unencryptedInside); err != nil {
			return err
		}
		p, err := c.find(ctx, env.Stdout, f.target)
		if err != nil {
			return err
		}
		// The file is not encrypted either, so its directory is fit for the data.
		// One that a killed run has left goes first.
		dir := f.toFile + ".rung-restore"
		if err := cmp.Or(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
			return fmt.Errorf("cannot write %s: %w", printable(f.toFile), err)
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		be, err := scratch.Backends{Driver: driver, Dir: dir}.Open(p.Bytes)
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", printable(f.toFile), err)
		}
		defer func() { err = errors.Join(err, be.Close()) }()

		meter := newMeter(env.Stderr, "Restoring")
		store, err := p.Restore(ctx, be, backup.Revisions{KeepGaps: true}, meter.advance)
		if meter.end(err) != nil {
			return err
		}
		printf(env.Stderr, "Writing %s\n", printable(f.toFile))
		err = storage.Read(be, func(view backend.View) error { return backup.WriteFile(ctx, env.Host.Files, view, f.toFile) })
		if err == nil {
			printf(env.Stdout, "Saved %d keys at revision %d to %s, which is not encrypted.\n", store.Keys, store.Revision, printable(f.toFile))
		}
		return err
	})
}
