package backup

import (
	"encoding/binary"
	"math"
	"slices"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// The buckets and keys of etcd's layout that a backup fills.
const (
	keyBucket   = "key"
	leaseBucket = "lease"
	metaBucket  = "meta"
	authBucket  = "auth"
	userBucket  = "authUsers"
	roleBucket  = "authRoles"
	// clusterBucket is empty in a backup of Rung's.
	clusterBucket = "cluster"

	scheduledCompactionKey = "scheduledCompactRev"
	finishedCompactionKey  = "finishedCompactRev"
	storageVersionKey      = "storageVersion"
	// consistentIndexKey is in every database that etcd has restored or run on.
	consistentIndexKey = "consistent_index"
	// gapsKey is Rung's own, and etcd ignores it.
	gapsKey         = "rungGaps"
	authEnabledKey  = "authEnabled"
	authRevisionKey = "authRevision"
)

// allBuckets is sorted by name, as bbolt stores them.
var allBuckets = []string{
	"alarm", authBucket, roleBucket, userBucket, clusterBucket, keyBucket, leaseBucket, "members", "members_removed", metaBucket,
}

// These are versions of etcd's layout, and owe nothing to the catalogue: every
// release of Rung reads and writes the same files.
var (
	// writtenLayout is the first version that etcd stamps on a file. etcd 3.5 ignores the
	// stamp.
	writtenLayout = version.MustParse("3.6.0")
	newestLayout  = version.MustParse("3.7.0")
)

// What the server accepts must fit in a backup.
const (
	// MaxNameBytes bounds the name of a user or a role, which is a bbolt key.
	MaxNameBytes = bbolt.MaxKeySize
	// MaxGrantBytes bounds a user with its roles, and a role with its permissions.
	// Each is one bbolt value. The bound is far below that value's 2 GiB, because
	// grants that are in flight together are not counted together.
	MaxGrantBytes = 64 << 20

	// maxRevision is the highest that is read, and leaves a restored store room to
	// count on. A bump stops at maxBumpedRevision, so that the store's own backups
	// stay below maxRevision.
	maxRevision       = math.MaxInt64 / 2
	maxBumpedRevision = maxRevision / 2
)

// revision is the key of a row of history: the main and the sub revision in 8
// big-endian bytes each with "_" between them, and then "t" for a deletion.
type revision struct {
	main, sub int64
	deleted   bool
}

const revisionSize = 17

func (r revision) encode() []byte { return r.append(make([]byte, 0, revisionSize+1)) }

func (r revision) append(key []byte) []byte {
	key = append(binary.BigEndian.AppendUint64(key, uint64(r.main)), '_')
	key = binary.BigEndian.AppendUint64(key, uint64(r.sub))
	if r.deleted {
		key = append(key, 't')
	}
	return key
}

func decodeRevision(key []byte) (revision, error) {
	deleted := len(key) == revisionSize+1 && key[revisionSize] == 't'
	if len(key) != revisionSize && !deleted || key[8] != '_' {
		return revision{}, damagedf("%x is not a revision", key)
	}
	main, sub := binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[9:])
	if main > maxRevision || sub > maxRevision {
		return revision{}, damagedf("revision %d_%d is out of range", main, sub)
	}
	return revision{main: int64(main), sub: int64(sub), deleted: deleted}, nil
}

// A gap is its two revisions, in 8 big-endian bytes each.
const gapSize = 16

func encodeGaps(gaps []mvcc.Gap) (value []byte) {
	for _, g := range gaps {
		value = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(value, uint64(g.After)), uint64(g.End))
	}
	return value
}

func decodeGaps(value []byte) (gaps []mvcc.Gap, err error) {
	if len(value)%gapSize != 0 {
		return nil, damagedf("its list of gaps has %d bytes", len(value))
	}
	reached := uint64(1)
	for gap := range slices.Chunk(value, gapSize) {
		after, end := binary.BigEndian.Uint64(gap), binary.BigEndian.Uint64(gap[8:])
		if after < reached || end <= after || end > maxRevision {
			return nil, damagedf("its gap from revision %d to %d is out of order", after, end)
		}
		gaps, reached = append(gaps, mvcc.Gap{After: int64(after), End: int64(end)}), end
	}
	return gaps, nil
}

// The fields of etcd's lease row. Its message is not in the API module. A third
// field, the time left, is neither written nor read: a restored lease starts
// with its full TTL, which is never too early.
const (
	leaseIDField  protowire.Number = 1
	leaseTTLField protowire.Number = 2
)

func encodeLease(id, ttl int64) (key, value []byte) {
	value = protowire.AppendVarint(protowire.AppendTag(value, leaseIDField, protowire.VarintType), uint64(id))
	value = protowire.AppendVarint(protowire.AppendTag(value, leaseTTLField, protowire.VarintType), uint64(ttl))
	return binary.BigEndian.AppendUint64(nil, uint64(id)), value
}

func decodeLease(key, value []byte) (id, ttl int64, err error) {
	for len(value) > 0 {
		field, kind, size := protowire.ConsumeField(value)
		if size < 0 {
			return 0, 0, damagedf("lease %x cannot be decoded", key)
		}
		_, _, tagSize := protowire.ConsumeTag(value)
		n, _ := protowire.ConsumeVarint(value[tagSize:])
		switch {
		case kind != protowire.VarintType:
		case field == leaseIDField:
			id = int64(n)
		case field == leaseTTLField:
			ttl = int64(n)
		}
		value = value[size:]
	}
	if len(key) != 8 || int64(binary.BigEndian.Uint64(key)) != id {
		return 0, 0, damagedf("lease %x is stored under %x", id, key)
	}
	return id, ttl, nil
}
