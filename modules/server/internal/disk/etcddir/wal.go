package etcddir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

const (
	segmentExtension = ".wal"
	// etcd makes its next segment as soon as it opens the WAL, and a clean stop deletes it.
	draftExtension = ".tmp"
)

// wal is etcd's Raft log. It has at least one segment.
type wal struct {
	dir      string
	segments []segment
	// others are etcd's drafts, and the originals of the segments that it has repaired.
	others []string
}

type segment struct {
	name  string
	first uint64
}

func scanWAL(dir string) (wal, error) {
	w := wal{dir: dir}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		s, sequence := segment{name: e.Name()}, uint64(0)
		_, malformed := fmt.Sscanf(s.name, "%016x-%016x"+segmentExtension, &sequence, &s.first)
		switch {
		case malformed == nil && filepath.Ext(s.name) == segmentExtension:
			w.segments = append(w.segments, s)
		case malformed == nil, s.name == "0"+draftExtension, s.name == "1"+draftExtension:
			w.others = append(w.others, s.name)
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		err = nil
	}
	return w, err
}

func (d Dir) listWAL() (wal, error) {
	w, err := scanWAL(d.walPath())
	if err != nil || len(w.segments) > 0 {
		return w, err
	}
	advice := "Give the --wal-dir that etcd had"
	if inside, _ := scanWAL(d.inMember(walName)); len(inside.segments) > 0 {
		advice = "There is one in " + inside.dir + ": leave --wal-dir out, or move its files there"
	}
	return w, fmt.Errorf("%w in %s. Nothing was changed. %s. If etcd never finished its first start, or etcdutl its restore, delete %s. "+
		"If the WAL is lost, `rung snapshot restore %s --skip-hash-check --data-dir NEW` imports what the database holds",
		ErrNoWAL, w.dir, advice, d.inMember(), d.DatabasePath())
}

func (w wal) read(s segment, visit func(iter.Seq2[kind, message]) error) error {
	f, err := os.Open(filepath.Join(w.dir, s.name))
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // nothing was written
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return visit(records(f, info.Size()))
}

// identity reads the metadata with which each segment begins.
func (w wal) identity() (cluster uint64, member consensus.ID, err error) {
	newest := w.segments[len(w.segments)-1]
	err = w.read(newest, func(all iter.Seq2[kind, message]) error {
		for k, m := range all {
			if cluster, member = m.number(metadataCluster), consensus.ID(m.number(metadataMember)); k == metadataRecord && member != 0 {
				return nil
			}
			break
		}
		return fmt.Errorf("%w: %s does not begin with the IDs of its member", ErrDamaged, filepath.Join(w.dir, newest.name))
	})
	return cluster, member, err
}

// restoredFounders returns nil unless the WAL is just as etcdutl leaves it.
func (w wal) restoredFounders(self consensus.ID) (founders []Founder, err error) {
	if len(w.segments) > 1 || len(w.others) > 0 {
		return nil, nil
	}
	err = w.read(w.segments[0], func(all iter.Seq2[kind, message]) error {
		founders = foundersIn(all)
		return nil
	})
	if !slices.ContainsFunc(founders, func(f Founder) bool { return f.ID == self }) {
		return nil, err
	}
	return founders, err
}

// foundersIn accepts only what etcdutl writes: an entry for each member, a vote in term 1, and a
// snapshot after those entries. A cluster that etcd founds has no vote in that term. An etcd
// that has voted, or taken an entry, has appended a record.
func foundersIn(all iter.Seq2[kind, message]) (founders []Founder) {
	var shape []kind
	for k, m := range all {
		switch shape = append(shape, k); {
		case k == entryRecord:
			var f Founder
			if m.number(entryTerm) != 1 || json.Unmarshal(m.bytes(entryData).bytes(confChangeContext), &f) != nil {
				return nil
			}
			founders = append(founders, f)
		case k == stateRecord && (m.number(stateTerm) != 1 || m.number(stateVote) == 0),
			k == snapshotRecord && m.number(snapshotIndex) != uint64(len(founders)):
			return nil
		}
	}
	entries := slices.Repeat([]kind{entryRecord}, len(founders))
	if !slices.Equal(shape, slices.Concat([]kind{metadataRecord, snapshotRecord}, entries, []kind{stateRecord, snapshotRecord})) {
		return nil
	}
	return founders
}

// clusterVersionAfter returns the highest cluster version that an entry after an index sets.
// An etcd below that version would exit as it applied the entry. Damage is left to etcd, which
// repairs a torn end.
func (w wal) clusterVersionAfter(applied uint64) (highest version.Version, _ error) {
	for _, s := range slices.Backward(w.segments) {
		err := w.read(s, func(all iter.Seq2[kind, message]) error {
			for k, m := range all {
				if k == entryRecord && m.number(entryIndex) > applied {
					highest = later(highest, versionSetBy(m.bytes(entryData)))
				}
			}
			return nil
		})
		if err != nil || s.first <= applied {
			return highest, err
		}
	}
	return highest, nil
}

func versionSetBy(request message) version.Version {
	text := request.bytes(requestSetVersion).bytes(setVersionValue)
	for _, v2 := range []message{request, request.bytes(requestV2)} {
		if string(v2.bytes(v2Path)) == "/0/version" {
			text = v2.bytes(v2Value)
		}
	}
	if len(text) == 0 {
		return version.Version{}
	}
	v, _ := parseSeries(text) // etcd is the judge of a malformed one
	return v
}
