package bbolt

import (
	"errors"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/core/backend"
)

// tableListName is the bucket whose sequence is a checksum of all the buckets' names,
// so that a table cannot vanish whole.
const tableListName = "tables"

func sumNames(tx *bolt.Tx) uint64 {
	var sum uint32
	c := tx.Cursor()
	for name, _ := c.First(); name != nil; name, _ = c.Next() {
		sum = crc32.Update(sum, castagnoli, name)
	}
	return uint64(sum)
}

func writeTableList(tx *bolt.Tx) error {
	list, err := tx.CreateBucketIfNotExists([]byte(tableListName))
	if err != nil {
		return err
	}
	return list.SetSequence(sumNames(tx))
}

func checkTableList(tx *bolt.Tx) error {
	if list := tx.Bucket([]byte(tableListName)); list == nil || list.Sequence() != sumNames(tx) {
		return corrupt("its list of tables does not match its checksum")
	}
	return nil
}

// tableBucket returns a table's bucket, which it creates if need be.
func tableBucket(tx *bolt.Tx, t backend.Table) (*bolt.Bucket, error) {
	name := []byte{byte(t)}
	if bucket := tx.Bucket(name); bucket != nil {
		return bucket, nil
	}
	bucket, err := tx.CreateBucket(name)
	if err != nil {
		return nil, err
	}
	return bucket, errors.Join(bucket.SetSequence(endLink(t, sumKey(t, nil))), writeTableList(tx))
}
