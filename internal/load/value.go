package load

import (
	"fmt"
	"hash/crc32"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// A stored value is its short name, repeated to the configured size. The
// history holds only names, so a long run needs little memory.

func expand(name string, size int) string {
	return strings.Repeat(name+";", max(1, size/(len(name)+1)))
}

// nameOf reverses expand. A damaged value gets a name that nobody wrote.
func nameOf(value []byte, size int) string {
	name, _, _ := strings.Cut(string(value), ";")
	if string(value) != expand(name, size) {
		return fmt.Sprintf("damaged value of %d bytes, checksum %08x", len(value), crc32.ChecksumIEEE(value))
	}
	return strings.Clone(name)
}

func (l *Load) recordOf(kv *mvccpb.KeyValue) Record {
	record := Record{Key: string(kv.Key), Revision: kv.ModRevision, Version: kv.Version}
	if kv.Version > 0 {
		record.Value = nameOf(kv.Value, l.config.ValueSize)
	}
	return record
}
