package backup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
)

// WriteFile durably replaces the file at path with a backup of one view. Until the
// backup is complete it is named path.part, as with etcdctl.
func WriteFile(ctx context.Context, files host.Files, view backend.Reader, path string) error {
	part := path + ".part"
	if err := os.Remove(part); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	b, err := Measure(ctx, view)
	if err == nil {
		err = b.create(ctx, files, part)
	}
	if err == nil {
		failpoint.Reach("backup-written")
		err = os.Rename(part, path)
	}
	if err != nil {
		_ = os.Remove(part) // it may never have been made
		return fmt.Errorf("write the backup %s: %w", path, err)
	}
	return host.SyncDirs(files, filepath.Dir(path))
}

// create writes a new file, and syncs it.
func (b *Backup) create(ctx context.Context, files host.Files, path string) (err error) {
	file, err := host.OpenFile(files, path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	out := bufio.NewWriterSize(file, blobSize)
	hash, err := b.Write(ctx, out)
	if err != nil {
		return err
	}
	if _, err := out.Write(hash); err != nil {
		return err
	}
	return errors.Join(out.Flush(), file.Sync())
}
