package bbolt

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/backend/writeback"
	"github.com/rungkv/rung/modules/core/host"
)

const (
	fileName = "data.db"
	// tempName is the name of a new file until it is complete and durable.
	tempName = "data.db.new"
)

// Driver opens bbolt backends.
type Driver struct{}

// Name returns "bbolt".
func (Driver) Name() backend.Name { return "bbolt" }

// Open implements [backend.Driver].
func (Driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	b, err := openBase(opts.Files, dir, opts.ReadOnly)
	if err != nil {
		return nil, fmt.Errorf("open the bbolt backend in %s: %w", dir, explain(err))
	}
	return writeback.New(newStore(dir, b, opts), writeOutSize)
}

func openBase(files host.Files, dir string, readOnly bool) (*base, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	var f *file
	path := filepath.Join(dir, fileName)
	info, err := os.Stat(path)
	switch {
	case err == nil && info.Size() == 0:
		// bbolt would treat an empty file as a new database.
		return nil, corrupt(fileName + " is empty")
	case err == nil:
		if f, err = openFile(files, path, info.Size(), readOnly); err == nil && !readOnly {
			err = removeTemp(dir)
		}
	case !errors.Is(err, fs.ErrNotExist):
	case readOnly:
		return emptyBase(), nil
	default:
		// A crash while bbolt creates a file can leave it unreadable.
		if f, err = createTemp(files, dir, 0); err == nil {
			err = publishTemp(files, dir)
		}
	}
	if f == nil {
		return nil, err
	}
	// On success the base keeps the file open.
	defer func() { _ = f.release() }()
	if err != nil {
		return nil, err
	}
	return f.begin()
}

// createTemp starts an empty file that is expected to reach the given size.
func createTemp(files host.Files, dir string, size int64) (*file, error) {
	if err := removeTemp(dir); err != nil {
		return nil, err
	}
	f, err := openFile(files, filepath.Join(dir, tempName), size, false)
	if err != nil {
		return nil, err
	}
	if err := f.update(writeTableList); err != nil {
		return nil, errors.Join(err, f.release())
	}
	return f, nil
}

func removeTemp(dir string) error {
	if err := os.Remove(filepath.Join(dir, tempName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// publishTemp durably renames the temporary file to the backend's file.
func publishTemp(files host.Files, dir string) error {
	if err := os.Rename(filepath.Join(dir, tempName), filepath.Join(dir, fileName)); err != nil {
		return err
	}
	return host.SyncDirs(files, dir)
}
