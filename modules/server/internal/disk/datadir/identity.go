package datadir

import (
	"bytes"
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

// identityName is a file that holds its own [copying.Identity], so its copies hold a
// wrong one. Each start makes a new file, which exposes a copy that is written over it too.
const identityName = "identity"

// IsCopy reports whether the directory has been copied since [Dir.MarkOriginal].
func (d *Dir) IsCopy() bool {
	d.writing.Lock()
	defer d.writing.Unlock()
	stored, _ := os.ReadFile(d.entry(identityName)) // without it, nothing shows an original
	actual, err := encodeIdentity(d.entry(identityName))
	return d.current().Identified && (err != nil || !bytes.Equal(stored, actual))
}

// MarkOriginal makes this directory the one from which later copies differ.
func (d *Dir) MarkOriginal() error {
	if err := d.writeIdentity(); err != nil {
		return fmt.Errorf("write the data directory's identity: %w", err)
	}
	return d.update(func(r *record) error {
		r.Identified = true
		return nil
	})
}

func (d *Dir) writeIdentity() error {
	d.writing.Lock()
	defer d.writing.Unlock()
	draft := d.entry(identityName) + nextSuffix
	if err := inOrder(d.checkWritable, func() error { return d.writeSynced(draft, nil) }); err != nil {
		return err
	}
	content, err := encodeIdentity(draft)
	if err != nil {
		return err
	}
	return d.replaceFile(identityName, content)
}

func encodeIdentity(path string) ([]byte, error) {
	identity, err := copying.IdentityOf(path)
	if err != nil {
		return nil, err
	}
	return encodeChecked(identity)
}
