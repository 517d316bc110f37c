package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/internal/cluster"
)

// snapshotFile is what one of etcd's snapshot files holds.
type snapshotFile struct {
	revision, compacted int64
	// history is in order. A deletion has version 0.
	history []*mvccpb.KeyValue
	// names are those of the leases, users and roles.
	names []string
	// leases and accounts have a line for each stored row, and the second one on whether auth is on.
	leases, accounts []string
}

// snapshotOf returns the present state of a cluster.
func snapshotOf(ctx context.Context, c *cluster.Cluster) (snapshotFile, error) {
	path, err := saveBackup(ctx, c, "state.db")
	if err != nil {
		return snapshotFile{}, err
	}
	return readSnapshotFile(path)
}

func readSnapshotFile(path string) (f snapshotFile, err error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return f, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		each := func(bucket string, visit func(key, value []byte)) {
			rows := tx.Bucket([]byte(bucket)).Cursor()
			for key, value := rows.First(); key != nil; key, value = rows.Next() {
				visit(key, value)
			}
		}
		if at := tx.Bucket([]byte("meta")).Get([]byte("scheduledCompactRev")); at != nil {
			f.compacted = int64(binary.BigEndian.Uint64(at))
		}
		f.revision = max(f.compacted, 1)
		each("lease", func(id, stored []byte) {
			name := leaseName(int64(binary.BigEndian.Uint64(id)))
			f.names, f.leases = append(f.names, name), append(f.leases, fmt.Sprintf("%s: %x", name, stored))
		})
		f.accounts = []string{fmt.Sprint("auth is on: ", bytes.Equal(tx.Bucket([]byte("auth")).Get([]byte("authEnabled")), []byte{1}))}
		for _, table := range []struct{ bucket, kind string }{{"authRoles", "role"}, {"authUsers", "user"}} {
			each(table.bucket, func(name, stored []byte) {
				f.names, f.accounts = append(f.names, table.kind+" "+string(name)), append(f.accounts, fmt.Sprintf("%s %s: %q", table.bucket, name, stored))
			})
		}
		return tx.Bucket([]byte("key")).ForEach(func(at, stored []byte) error {
			kv := new(mvccpb.KeyValue)
			err := proto.Unmarshal(stored, kv)
			kv.ModRevision = int64(binary.BigEndian.Uint64(at))
			f.history, f.revision = append(f.history, kv), max(f.revision, kv.ModRevision)
			return err
		})
	})
	return f, errors.Join(err, db.Close())
}

// keysAt returns the keys at a revision that is not compacted.
func (f snapshotFile) keysAt(revision int64) []*mvccpb.KeyValue {
	keys := map[string]*mvccpb.KeyValue{}
	for _, kv := range f.history {
		switch {
		case kv.ModRevision > revision:
		case kv.Version == 0:
			delete(keys, string(kv.Key))
		default:
			keys[string(kv.Key)] = kv
		}
	}
	return slices.Collect(maps.Values(keys))
}

// state has a line for the revision, and for each key, lease, user and role.
func (f snapshotFile) state() []string {
	return slices.Concat([]string{fmt.Sprint("revision ", f.revision)}, describeKeys(f.keysAt(f.revision)), f.leases, f.accounts)
}
