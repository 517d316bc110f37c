package pebble

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

const (
	// ingestWrites is the category of the files that are written to be ingested.
	ingestWrites vfs.DiskWriteCategory = "rung-ingest"
	// maxOverlap bounds the older files that one new file spans, and so its compaction.
	maxOverlap = 10 * fileSize
)

// ingest writes the rows into files, which Pebble takes all at once. One that overlaps no
// other, as at the end of a table that only grows, goes to the last level, and is never
// rewritten. After a flush it would be.
func (s *store) ingest(rows []backend.Row) error {
	levels, err := s.db.SSTables()
	if err != nil {
		return err
	}
	var paths []string
	for _, part := range divide(rows, slices.Concat(levels...)) {
		// Pebble deletes files with such names when it opens. Its own have low numbers.
		s.ingested++
		path := s.files.PathJoin(s.dir, fmt.Sprintf("temporary.%d.dbtmp", 1<<40+s.ingested))
		if err := s.writeFile(path, part); err != nil {
			return err
		}
		paths = append(paths, path)
	}
	if err := s.health.err(); err != nil {
		return err
	}
	defer s.flushEnded()
	return s.commit(rows, func() error { return s.db.Ingest(context.Background(), paths) })
}

// divide cuts rows into the content of files. Each stays within a table, and either spans
// few of the older files or lies past them all.
func divide(rows []backend.Row, older []pebble.SSTableInfo) (parts [][]backend.Row) {
	slices.SortFunc(older, func(a, b pebble.SSTableInfo) int { return bytes.Compare(a.Largest.UserKey, b.Largest.UserKey) })
	var key []byte
	start, size, overlap := 0, 0, uint64(0)
	for i, r := range rows {
		key = rowKey(key[:0], r.Table, r.Key)
		passed := false
		for ; len(older) > 0 && bytes.Compare(older[0].Largest.UserKey, key) < 0; older = older[1:] {
			passed, overlap = true, overlap+older[0].Size
		}
		pastAll := passed && (len(older) == 0 || older[0].Largest.UserKey[0] != key[0])
		if i == start || r.Table != rows[start].Table || pastAll || overlap > maxOverlap || size >= fileSize {
			if i > start {
				parts = append(parts, rows[start:i])
			}
			start, size, overlap = i, 0, 0
		}
		size += len(r.Key) + len(r.Value)
	}
	return append(parts, rows[start:])
}

func (s *store) writeFile(path string, rows []backend.Row) error {
	file, err := s.files.Create(path, ingestWrites)
	if err != nil {
		return err
	}
	file = vfs.NewSyncingFile(file, vfs.SyncingFileOptions{BytesPerSync: s.options.BytesPerSync})
	w := sstable.NewRawWriter(objstorageprovider.NewFileWritable(file), s.options.MakeWriterOptions(0, s.db.TableFormat()))
	var key []byte
	for i := 0; i < len(rows) && err == nil; i++ {
		kind := pebble.InternalKeyKindSet
		if rows[i].Deleted {
			kind = pebble.InternalKeyKindDelete
		}
		key = rowKey(key[:0], rows[i].Table, rows[i].Key)
		err = w.Add(pebble.MakeInternalKey(key, 0, kind), rows[i].Value, false)
	}
	return cmp.Or(err, w.Close())
}
