package membership

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// Storage is the data directory's storage version.
type Storage interface {
	StorageVersion() version.Version
	// SetStorageVersion returns once the version is durable.
	SetStorageVersion(version.Version) error
}

// Store holds the published [State]. It is safe to call from anywhere, and takes no lock.
type Store struct {
	catalogue version.Catalogue
	storage   Storage
	state     published.Watched[*State]
}

// New adds an empty store to a state, for a binary with the given catalogue.
//
// No promise precedes a cluster's first version, so the store raises storage
// to that version before applying it. Storage may be nil if nothing is applied.
func New(in *published.State, catalogue version.Catalogue, storage Storage) *Store {
	return &Store{catalogue: catalogue, storage: storage, state: published.AddWatched(in, &State{})}
}

// Current returns the present state.
func (s *Store) Current() *State { return s.state.Get() }

// Watch returns the present state, and a channel that is closed when there is
// a later one.
func (s *Store) Watch() (*State, <-chan struct{}) { return s.state.Watch() }

// ClusterVersion returns the cluster version, or zero before the first.
func (s *Store) ClusterVersion() version.Version { return s.Current().Version.Cluster }

// Enabled reports whether the cluster version has a feature.
func (s *Store) Enabled(f version.Feature) bool { return s.catalogue.Enabled(s.ClusterVersion(), f) }

// IsRemoved reports whether id has left the cluster for good.
func (s *Store) IsRemoved(id consensus.ID) bool { return s.Current().IsRemoved(id) }

// Writer reads and changes the pending state.
type Writer Store

// Writer is for the one goroutine that applies.
func (s *Store) Writer() *Writer { return (*Writer)(s) }

// Current returns the state that the commands so far have reached.
func (w *Writer) Current() *State { return w.state.Pending() }

// ClusterVersion returns the cluster version that is in force for the next command.
func (w *Writer) ClusterVersion() version.Version { return w.Current().Version.Cluster }

// Enabled reports whether that version has a feature.
func (w *Writer) Enabled(f version.Feature) bool { return w.catalogue.Enabled(w.ClusterVersion(), f) }

// Load replaces the state with the stored one. It fails if this binary cannot
// serve the stored cluster version.
func (w *Writer) Load(r backend.Reader) error {
	state, err := Read(r)
	if err != nil {
		return err
	}
	if err := w.serves(state.Version.Cluster); err != nil {
		return err
	}
	w.state.Set(state)
	return nil
}

// Apply carries out the command of the entry at the given index, and answers
// with the resulting members, as an *etcdserverpb.MemberListResponse.
//
// A gRPC status error is a refusal, which wrote nothing. Any other error halts
// the member: storage has failed, or the cluster has moved to a version that
// this binary cannot serve.
func (w *Writer) Apply(b backend.Batch, c *recordpb.ClusterCommand, at consensus.Index) (proto.Message, error) {
	before := w.Current()
	next := *before
	if err := next.apply(c, at); err != nil {
		return nil, err
	}
	if v := next.Version.Cluster; v != before.Version.Cluster {
		if err := w.serves(v); err != nil {
			return nil, err
		}
		if w.storage != nil && w.storage.StorageVersion().Less(v) {
			if err := w.storage.SetStorageVersion(v); err != nil {
				return nil, fmt.Errorf("raise the storage version to %s: %w", v, err)
			}
		}
	}
	if err := write(b, &next); err != nil {
		return nil, err
	}
	w.state.Set(&next)
	return next.List(), nil
}

func (w *Writer) serves(v version.Version) error {
	if v.IsZero() || w.catalogue.Has(v) {
		return nil
	}
	return fmt.Errorf("the cluster version is %s, but this binary serves %s: start this member with a binary that serves %s",
		v, w.catalogue.Range(), release.Name(v))
}
