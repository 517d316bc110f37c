package timeline

import (
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Heartbeat is the time after which an idle cluster uploads an empty segment.
const Heartbeat = 75 * time.Second

// Digest is a hash in hexadecimal.
type Digest string

// Header describes a file. It is not encrypted, and so holds nothing of a key, a value or a user.
type Header struct {
	// Name is where the file belongs.
	Name     string `json:"name"`
	Timeline Number `json:"timeline"`
	// ID is random, and tells the timeline from those with its number at other URLs.
	ID       string   `json:"id"`
	Sequence Sequence `json:"sequence,omitempty"`
	// Previous is the digest of the segment before, or of the origin. In a snapshot and its parts,
	// it is that of their segment.
	Previous Digest `json:"previous,omitempty"`
	Key      KeyID  `json:"key,omitempty"`
	// Position is the end of a segment or of a snapshot, or the start of the timeline.
	Position `json:"position,omitzero"`

	Origin   Origin   `json:"origin,omitzero"`
	Snapshot Snapshot `json:"snapshot,omitzero"`
	// Check is the last that the writer of a segment knew of.
	Check Check `json:"check,omitzero"`
	Body  struct {
		Size   int64  `json:"size"`
		SHA256 Digest `json:"sha256"`
	} `json:"body,omitzero"`

	// digest is the SHA-256 of the file's first two lines.
	digest Digest
	// size is known of a file that was just written.
	size int64
}

// IsZero reports whether h describes no file.
func (h Header) IsZero() bool { return h.Name == "" }

// Position is a place in a cluster's history.
type Position struct {
	// Revision is the last whole one. If Sub is not zero, so has the next up to that change.
	Revision int64 `json:"revision"`
	Sub      int64 `json:"sub,omitempty"`
	// Compacted is the compaction revision, or zero.
	Compacted int64 `json:"compacted,omitempty"`
	// Index is the entry of the cluster's log through which the leases and users are recorded.
	Index consensus.Index `json:"index"`
	// Change is the fingerprint of the first change of Revision. A cluster that lacks that change
	// has another history.
	Change Digest `json:"change,omitempty"`

	// Incomplete says that the segment lacks some changes of leases and users. They are right
	// again at the end of one that ends with a time.
	Incomplete bool `json:"incomplete,omitempty"`

	// Time is that of the last record of a time. It never goes back within a timeline.
	Time time.Time `json:"time"`
	// Age is how long this cluster's backup has run, over all its timelines. No wall clock affects it.
	Age time.Duration `json:"age"`
	// Bytes counts the records of the timeline's segments, uncompressed.
	Bytes int64 `json:"bytes,omitempty"`
}

// Point returns the revision and the time.
func (p Position) Point() admin.BackupPoint {
	return admin.BackupPoint{Revision: p.Revision, Time: p.Time}
}

// Origin says who began a timeline, and why.
type Origin struct {
	Cluster admin.ID `json:"cluster"`
	// Founders tell apart clusters that were founded with the same flags.
	Founders datadir.History `json:"founders,omitempty"`
	// Follows is the cluster's timeline that could not be continued, if any, for this Reason.
	Follows Number `json:"follows,omitempty"`
	Reason  string `json:"reason,omitempty"`
	// Damaged says that the reason is damage to that timeline's files.
	Damaged bool `json:"damaged,omitempty"`
	// Forked says that the cluster's history is not that timeline's, which another may still write.
	Forked bool `json:"forked,omitempty"`
	// Found holds the last segment of each earlier timeline, when this one began.
	Found map[Number]Sequence `json:"found,omitempty"`
}

// SameCluster reports whether nothing tells two clusters apart. A copy of a cluster passes too.
func (o Origin) SameCluster(other Origin) bool {
	for founder, id := range o.Founders {
		if theirs, known := other.Founders[founder]; known && theirs != id {
			return false
		}
	}
	return o.Cluster == other.Cluster
}

// Snapshot describes the parts of one.
type Snapshot struct {
	Parts uint64 `json:"parts"`
	// Bytes counts their records, uncompressed.
	Bytes int64      `json:"bytes"`
	Gaps  []mvcc.Gap `json:"gaps,omitempty"`
}

// Check is the outcome of a restore that the cluster has compared with itself.
type Check struct {
	// Timeline is the ID of the one that was restored.
	Timeline string        `json:"timeline"`
	Time     time.Time     `json:"time"`
	Age      time.Duration `json:"age"`
	Revision int64         `json:"revision"`
	// Problem is empty if they were equal.
	Problem string `json:"problem,omitempty"`
}
