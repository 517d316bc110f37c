package backendtest

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/backend"
)

const fileName = "rows"

// Driver opens backends that save all their rows to one file at each Sync and
// Close, so that a test can reopen, copy or rename the directory.
type Driver struct {
	// Alias, if set, replaces the name "memory", for tests that need two
	// engines.
	Alias backend.Name
}

// Name implements [backend.Driver].
func (d Driver) Name() backend.Name {
	if d.Alias != "" {
		return d.Alias
	}
	return "memory"
}

// Open implements [backend.Driver]. It returns a [*Backend].
func (Driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	b := New()
	b.dir, b.readOnly = dir, opts.ReadOnly
	data, err := os.ReadFile(filepath.Join(dir, fileName))
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	}
	if err != nil {
		return nil, err
	}
	var rows []row
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&rows); err != nil {
		return nil, fmt.Errorf("read the rows in %s: %w", dir, err)
	}
	for _, r := range rows {
		b.visible.Load(r)
	}
	return b, nil
}

func save(dir string, rows *tree) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(rows.Items()); err != nil {
		return err
	}
	path := filepath.Join(dir, fileName)
	if err := os.WriteFile(path+".new", data.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
