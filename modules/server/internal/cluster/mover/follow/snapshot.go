package follow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

// Downloader is a member of the source.
type Downloader interface {
	Download(ctx context.Context, w io.Writer, progress func(done, total int64)) error
}

// Scratch is a directory for temporary files.
type Scratch struct {
	Files host.Files
	Path  string
}

// file returns a file without a name, whose space is freed when it is closed or the
// process ends.
func (dir Scratch) file() (host.File, error) {
	name := filepath.Join(dir.Path, "move-"+rand.Text())
	file, err := host.OpenFile(dir.Files, name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(name); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// WithSnapshot downloads a snapshot, checks its hash, and lends it to use.
func (dir Scratch) WithSnapshot(ctx context.Context, m Downloader, progress backup.Progress, use func(*backup.Reader) error) error {
	file, err := dir.file()
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := m.Download(ctx, file, progress); err != nil {
		return fmt.Errorf("download a snapshot of the source: %s", source.Explain(err))
	}
	info, err := file.OS().Stat()
	if err != nil {
		return err
	}
	snapshot, err := backup.Open(ctx, file, info.Size(), backup.Options{})
	if err != nil {
		return fmt.Errorf("the source's snapshot: %w", err)
	}
	return use(snapshot)
}
