package mvcc

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
)

const (
	importBatchBytes = 4 << 20
	// maxImportedRevision leaves room for any number of later revisions.
	maxImportedRevision = math.MaxInt64 - 1<<48
)

// Importer fills an empty backend with history, in bounded batches that it
// opens and commits itself. Nothing else may write to the backend until Finish
// or Abort. Values are stored uncompressed, so every release can read them.
type Importer struct {
	backend backend.Backend
	state   state
	last    link
	// writer holds the open batch, if there is one.
	writer *Writer
}

// NewImporter starts an import into b, which must hold no keys or history.
func NewImporter(b backend.Backend) *Importer { return &Importer{backend: b, state: emptyState} }

// Add stores a copy of c, which must follow the previous change. History that
// compaction has thinned is fine. A change without a key, which etcd writes
// when it bumps a revision, only raises the revision.
func (im *Importer) Add(c Change) error {
	at := link{c.Revision, uint32(c.Sub)}
	switch {
	case c.Revision < 1 || c.Revision > maxImportedRevision || c.Sub < 0 || c.Sub > math.MaxUint32:
		return fmt.Errorf("revision %d.%d is out of range", c.Revision, c.Sub)
	case at.compare(im.last) <= 0:
		return fmt.Errorf("revision %v comes after %v; history must be in order", at, im.last)
	}
	im.last = at
	if len(c.KV.GetKey()) == 0 {
		return nil
	}
	it := item{meta: meta{at: at}, key: bytes.Clone(c.KV.Key)}
	if !c.Deleted {
		it.version, it.created, it.lease = c.KV.Version, c.KV.CreateRevision, c.KV.Lease
		it.value, it.size = c.KV.Value, len(c.KV.Value) // written at once, and never read back
		if it.version < 1 || it.created < 1 || it.created > c.Revision {
			return fmt.Errorf("key %.100q at revision %v has the impossible version %d or create revision %d", it.key, at, it.version, it.created)
		}
	}

	w, err := im.open()
	if err != nil {
		return err
	}
	old, err := w.head(it.key)
	if err != nil {
		return err
	}
	if err := w.change(old, it, false); err != nil {
		return err
	}
	if w.LogicalBytes-im.state.LogicalBytes < importBatchBytes {
		return nil
	}
	return im.commit()
}

// Finish completes the import. The store's revision becomes the highest of
// revision, compactRevision and the last change's. A compactRevision below 1
// means none; rows that it makes garbage go when the store first runs.
func (im *Importer) Finish(revision, compactRevision int64) (Summary, error) {
	revision = max(1, revision, compactRevision, im.last.revision)
	if revision > maxImportedRevision {
		im.Abort()
		return Summary{}, fmt.Errorf("revision %d is out of range", revision)
	}
	w, err := im.open()
	if err != nil {
		return Summary{}, err
	}
	w.state.Revision = revision
	if compactRevision > 0 {
		w.CompactRevision = compactRevision
	}
	err = im.commit()
	return im.state.Summary, err
}

// SetGaps gives the store gaps, oldest first. It comes after Finish.
func (im *Importer) SetGaps(gaps []Gap) error {
	w, err := im.open()
	if err != nil {
		return err
	}
	w.gaps = listGaps(gaps)
	return im.commit()
}

// Abort drops the open batch, so that the backend can be closed. After Finish
// it does nothing.
func (im *Importer) Abort() {
	if im.writer != nil {
		im.writer.batch.Discard()
		im.writer = nil
	}
}

func (im *Importer) open() (*Writer, error) {
	if im.writer != nil {
		return im.writer, nil
	}
	b, err := im.backend.Batch()
	if err != nil {
		return nil, err
	}
	stored, err := readState(b)
	if err == nil && stored != im.state {
		err = errors.New("cannot import into a backend that already holds keys")
	}
	if err != nil {
		b.Discard()
		return nil, err
	}
	im.writer = newWriter(b, im.state, newCache(), scratch{})
	return im.writer, nil
}

func (im *Importer) commit() error {
	w := im.writer
	if err := w.Flush(); err != nil {
		im.Abort()
		return err
	}
	im.writer, im.state = nil, w.state
	if err := w.batch.Commit(); err != nil {
		return err
	}
	failpoint.Reach("restore-batch")
	return nil
}
