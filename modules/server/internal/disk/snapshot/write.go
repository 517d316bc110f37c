package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

// Write sends the replicated tables of a view, in the form that they have at
// a version, and returns the number of bytes written. The version is the
// view's cluster version, or the binary's oldest if the cluster has none yet.
func Write(w io.Writer, from backend.Reader, s *schema.Schema, at version.Version) (int64, error) {
	tables := s.Replicated(at)
	if len(tables) == 0 {
		return 0, fmt.Errorf("snapshot: version %q has no tables", at)
	}
	out := newChunkWriter(w)
	out.append([]byte(at.String()))
	out.flush()
	for _, t := range tables {
		if err := writeTable(out, from, t.ID, s.Lower(t.ID, at)); err != nil {
			return out.written, fmt.Errorf("snapshot: send table %s: %w", t.Name, err)
		}
	}
	out.end()
	return out.written, out.err
}

func writeTable(out *chunkWriter, from backend.Reader, table backend.Table, lower schema.Rewrite) (err error) {
	rows := from.Cursor(table, nil, nil)
	defer func() { err = errors.Join(err, rows.Close()) }()
	var prefix []byte
	for out.err == nil && rows.Next() {
		key, value := rows.Key(), rows.Value()
		if lower != nil {
			if value, _, err = lower(key, value); err != nil {
				return fmt.Errorf("row %x: %w", key, err)
			}
		}
		prefix = append(prefix[:0], byte(table))
		prefix = binary.AppendUvarint(prefix, uint64(len(key)))
		prefix = binary.AppendUvarint(prefix, uint64(len(value)))
		out.append(prefix)
		out.append(key)
		out.append(value)
	}
	return out.err
}
