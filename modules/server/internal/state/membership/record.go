package membership

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// rowKey is the only row of [tables.Cluster]. It holds a [recordpb.Cluster].
var rowKey = []byte("cluster")

// Read returns the stored state, which is empty in an empty backend.
func Read(r backend.Reader) (*State, error) {
	value, _, err := r.Get(tables.Cluster, rowKey)
	if err != nil {
		return nil, err
	}
	var row recordpb.Cluster
	if err := proto.Unmarshal(value, &row); err != nil {
		return nil, fmt.Errorf("the stored membership is damaged: %w", err)
	}
	var d decoder
	s := &State{
		ClusterID:  row.Id,
		Generation: row.Generation,
		Version: version.State{
			Cluster:     d.version(row.Version),
			Held:        row.Held,
			Downgrading: row.Downgrading,
			Raise:       d.raise(row.Raise),
			LastRaise:   consensus.Index(row.LastRaise),
		},
	}
	for _, m := range row.Removed {
		s.Removed = append(s.Removed, Member{ID: consensus.ID(m.Id), PeerURLs: m.PeerUrls})
	}
	for _, m := range row.Members {
		id := consensus.ID(m.Id)
		s.Members = append(s.Members, Member{
			ID: id, Name: m.Name, PeerURLs: m.PeerUrls, ClientURLs: m.ClientUrls, Learner: m.Learner,
			Started: m.Started, Backend: backend.Name(m.Backend), Consensus: consensus.Name(m.Consensus),
		})
		s.Version.Members = append(s.Version.Members, version.Member{
			ID: id, Range: d.span(m.Range), Waiting: m.Waiting, Promised: m.Promised, Migrating: consensus.Index(m.Migrating),
		})
	}
	if d.err != nil {
		return nil, fmt.Errorf("the stored membership is damaged: %w", d.err)
	}
	return s, nil
}

func write(b backend.Batch, s *State) error {
	row := &recordpb.Cluster{
		Id:          s.ClusterID,
		Generation:  s.Generation,
		Version:     s.Version.Cluster.String(),
		Held:        s.Version.Held,
		Downgrading: s.Version.Downgrading,
		LastRaise:   uint64(s.Version.LastRaise),
	}
	if raise := s.Version.Raise; raise.Open() {
		row.Raise = encodeStep(raise.Name, raise.Target)
	}
	for _, m := range s.Removed {
		row.Removed = append(row.Removed, &recordpb.ClusterMember{Id: uint64(m.ID), PeerUrls: m.PeerURLs})
	}
	for i, m := range s.Members {
		v := s.Version.Members[i]
		row.Members = append(row.Members, &recordpb.ClusterMember{
			Id: uint64(m.ID), Name: m.Name, PeerUrls: m.PeerURLs, ClientUrls: m.ClientURLs, Learner: m.Learner,
			Started: m.Started, Backend: string(m.Backend), Consensus: string(m.Consensus),
			Range: encodeRange(v.Range), Waiting: v.Waiting, Promised: v.Promised, Migrating: uint64(v.Migrating),
		})
	}
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(row)
	if err != nil {
		return err
	}
	return b.Put(tables.Cluster, rowKey, value)
}

func encodeRange(r version.Range) *recordpb.VersionRange {
	if r.IsZero() {
		return nil
	}
	return &recordpb.VersionRange{Oldest: r.Oldest.String(), Newest: r.Newest.String()}
}

func encodeStep(index consensus.Index, target version.Version) *recordpb.VersionStep {
	return &recordpb.VersionStep{Index: uint64(index), Target: target.String()}
}

// decoder reads versions, and remembers the first that is malformed.
type decoder struct{ err error }

func (d *decoder) version(text string) (v version.Version) {
	if err := v.UnmarshalText([]byte(text)); d.err == nil {
		d.err = err
	}
	return v
}

func (d *decoder) span(r *recordpb.VersionRange) version.Range {
	return version.Range{Oldest: d.version(r.GetOldest()), Newest: d.version(r.GetNewest())}
}

func (d *decoder) raise(step *recordpb.VersionStep) version.Raise {
	return version.Raise{Name: consensus.Index(step.GetIndex()), Target: d.version(step.GetTarget())}
}
