package membership

import (
	"fmt"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Storage is the data directory's storage version.
type Storage interface {
	StorageVersion() version.Version
	// SetStorageVersion returns once the version is durable.
	SetStorageVersion(version.Version) error
}

// Store holds the current [State]. Load and Apply run one at a time; the rest
// is safe to call from anywhere, and takes no lock.
type Store struct {
	catalogue version.Catalogue
	storage   Storage
	current   atomic.Pointer[published]
}

type published struct {
	state      *State
	superseded chan struct{}
}

// New returns an empty store for a binary with the given catalogue.
//
// No promise precedes a cluster's first version, so the store raises storage
// to that version before applying it. Storage may be nil if nothing is applied.
func New(catalogue version.Catalogue, storage Storage) *Store {
	s := &Store{catalogue: catalogue, storage: storage}
	s.current.Store(&published{&State{}, make(chan struct{})})
	return s
}

// Current returns the present state.
func (s *Store) Current() *State { return s.current.Load().state }

// Watch returns the present state, and a channel that is closed when there is
// a later one. A state is published while its batch is still open.
func (s *Store) Watch() (*State, <-chan struct{}) {
	p := s.current.Load()
	return p.state, p.superseded
}

// ClusterVersion returns the cluster version, or zero before the first.
func (s *Store) ClusterVersion() version.Version { return s.Current().Version.Cluster }

// Enabled reports whether the cluster version has a feature.
func (s *Store) Enabled(f version.Feature) bool { return s.catalogue.Enabled(s.ClusterVersion(), f) }

// IsRemoved reports whether id has left the cluster for good.
func (s *Store) IsRemoved(id consensus.ID) bool { return s.Current().IsRemoved(id) }

// Load replaces the state with the stored one. It fails if this binary cannot
// serve the stored cluster version.
func (s *Store) Load(r backend.Reader) error {
	state, err := Read(r)
	if err != nil {
		return err
	}
	if err := s.serves(state.Version.Cluster); err != nil {
		return err
	}
	s.publish(state)
	return nil
}

// Apply carries out the command of the entry at the given index, and answers
// with the resulting members, as an *etcdserverpb.MemberListResponse.
//
// A gRPC status error is a refusal, which wrote nothing. Any other error halts
// the member: storage has failed, or the cluster has moved to a version that
// this binary cannot serve.
func (s *Store) Apply(b backend.Batch, c *recordpb.ClusterCommand, at consensus.Index) (proto.Message, error) {
	before := s.Current()
	next := *before
	if err := next.apply(c, at); err != nil {
		return nil, err
	}
	if v := next.Version.Cluster; v != before.Version.Cluster {
		if err := s.serves(v); err != nil {
			return nil, err
		}
		if s.storage != nil && s.storage.StorageVersion().Less(v) {
			if err := s.storage.SetStorageVersion(v); err != nil {
				return nil, fmt.Errorf("raise the storage version to %s: %w", v, err)
			}
		}
	}
	if err := write(b, &next); err != nil {
		return nil, err
	}
	s.publish(&next)
	return next.List(), nil
}

func (s *Store) serves(v version.Version) error {
	if v.IsZero() || s.catalogue.Has(v) {
		return nil
	}
	return fmt.Errorf("the cluster version is %s, but this binary serves %s: start this member with a binary that serves %s",
		v, s.catalogue.Range(), release.Name(v))
}

func (s *Store) publish(state *State) {
	close(s.current.Swap(&published{state, make(chan struct{})}).superseded)
}
