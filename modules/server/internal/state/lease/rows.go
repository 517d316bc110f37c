package lease

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// MaxTTL is the longest lease in seconds. It still fits a timer.
const MaxTTL = 9_000_000_000

// Record is a lease as a backup holds it, with its TTL in seconds and no
// checkpoint.
type Record struct {
	ID  int64
	TTL int64
}

// Export visits every stored lease, in the order of their IDs as unsigned
// numbers.
func Export(r backend.Reader, visit func(Record) error) error {
	return scanRows(r, func(row *recordpb.Lease) error {
		return visit(Record{ID: row.Id, TTL: row.Ttl})
	})
}

// Import stores a lease from a backup.
func Import(b backend.Batch, lease Record) error {
	if lease.ID == 0 || lease.TTL < 0 || lease.TTL > MaxTTL {
		return fmt.Errorf("lease %x with a TTL of %d seconds is not valid", lease.ID, lease.TTL)
	}
	return putRow(b, &recordpb.Lease{Id: lease.ID, Ttl: max(lease.TTL, 1)})
}

// DropTimeLeft rewrites a row's value for a release without checkpoints. A
// value that needs no change is returned as it is.
func DropTimeLeft(value []byte) (rewritten []byte, changed bool, err error) {
	row, err := decodeRow(value)
	if err != nil {
		return nil, false, err
	}
	if row.TimeLeft == 0 {
		return value, false, nil
	}
	row.TimeLeft = 0
	rewritten, err = proto.Marshal(row)
	return rewritten, true, err
}

func rowKey(id int64) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(id))
}

func putRow(b backend.Batch, row *recordpb.Lease) error {
	value, err := proto.Marshal(row)
	if err != nil {
		return fmt.Errorf("encode lease %x: %w", row.Id, err)
	}
	return b.Put(tables.Leases, rowKey(row.Id), value)
}

func decodeRow(value []byte) (*recordpb.Lease, error) {
	row := &recordpb.Lease{}
	if err := proto.Unmarshal(value, row); err != nil {
		return nil, fmt.Errorf("a stored lease is damaged: %w", err)
	}
	return row, nil
}

func scanRows(r backend.Reader, visit func(*recordpb.Lease) error) (err error) {
	rows := r.Cursor(tables.Leases, nil, nil)
	defer func() { err = errors.Join(err, rows.Close()) }()
	for rows.Next() {
		row, err := decodeRow(rows.Value())
		if err != nil {
			return err
		}
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}
