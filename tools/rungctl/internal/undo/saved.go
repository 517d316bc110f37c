package undo

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

// Saved is the file that holds the plan of an undo until that is complete.
type Saved struct {
	path string
	// err is why there is no place for the file.
	err error
}

// SavedFor returns the file of the undo that a request asks of a cluster.
func SavedFor(cluster admin.ID, request admin.KeysRequest) Saved {
	dir := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(dir) {
		home, err := os.UserHomeDir()
		if err != nil {
			return Saved{err: err}
		}
		dir = filepath.Join(home, ".local", "state")
	}
	var at string
	if request.Time != nil {
		at = request.Time.UTC().Format(time.RFC3339Nano)
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%s %q %q %d %s", cluster, request.Prefix, request.Namespace, request.Revision, at))
	return Saved{path: filepath.Join(dir, "rungctl", fmt.Sprintf("undo-%x.json", name[:12]))}
}

// Load returns nil if no plan is saved.
func (s Saved) Load() (*Plan, error) {
	text, err := os.ReadFile(s.path)
	if err != nil {
		// Nothing was saved where no file can be seen.
		if _, unseen := os.Lstat(s.path); unseen != nil {
			return nil, nil
		}
		return nil, err
	}
	var p Plan
	if err := json.Unmarshal(text, &p); err != nil || p.Revision < 1 || p.Since < p.Revision {
		return nil, fmt.Errorf("%s is damaged", s.path)
	}
	return &p, nil
}

// Save replaces the file as a whole.
func (s Saved) Save(p Plan) error {
	if s.err != nil {
		return s.err
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(s.path), "new-")
	if err != nil {
		return err
	}
	if err = errors.Join(json.NewEncoder(file).Encode(p), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), s.path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first failure is the one to report
	}
	return err
}

// Remove forgets the plan, if one is saved.
func (s Saved) Remove() error {
	if err := os.Remove(s.path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	return nil
}
