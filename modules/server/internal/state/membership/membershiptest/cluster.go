// Package membershiptest is a cluster without Raft, for the tests of packages
// that propose cluster commands.
package membershiptest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// Cluster applies each proposal at once, to one store that all members share.
type Cluster struct {
	*membership.Store
	Backend   *backendtest.Backend
	Published *published.State

	t     testing.TB
	mu    sync.Mutex
	index consensus.Index
}

// URL returns the peer URL of the member with a name. Nothing dials it.
func URL(name string) string { return "http://" + name + ".invalid:2380" }

// Range returns the range from one release to another.
func Range(oldest, newest string) version.Range {
	return version.Range{Oldest: version.MustParse(oldest), Newest: version.MustParse(newest)}
}

// Found returns a cluster whose founders have not started.
func Found(t testing.TB, names ...string) *Cluster {
	t.Helper()
	state := published.New()
	c := &Cluster{Store: membership.New(state, release.All(), nil), Published: state, Backend: backendtest.New(), t: t, index: 1}
	var founders []membership.Founder
	for _, name := range names {
		founders = append(founders, membership.Founder{Name: name, PeerURLs: []string{URL(name)}})
	}
	b, err := c.Backend.Batch()
	c.must(err)
	_, err = membership.Found(b, "token", founders)
	c.must(err)
	c.must(c.Writer().Load(b))
	c.must(c.Commit(b))
	return c
}

// Running returns a cluster whose founders all run a release, and have risen
// to it.
func Running(t testing.TB, release string, names ...string) *Cluster {
	t.Helper()
	c := Found(t, names...)
	c.Must(membership.Initialize(version.MustParse("3.4")))
	for _, name := range names {
		c.Announce(name, release)
	}
	c.Promise(names...)
	return c
}

// ID returns the ID of the member at [URL] of a name.
func (c *Cluster) ID(name string) consensus.ID {
	for _, m := range c.Current().Members {
		if slices.Equal(m.PeerURLs, []string{URL(name)}) {
			return m.ID
		}
	}
	return 0
}

// Add adds a voter, which has not joined.
func (c *Cluster) Add(id consensus.ID, name string) {
	c.t.Helper()
	c.Must(membership.Add(membership.Member{ID: id, PeerURLs: []string{URL(name)}}, 0))
}

// Announce starts a member on a release.
func (c *Cluster) Announce(name, release string) {
	c.t.Helper()
	c.Must(membership.Announce(membership.Identity{ID: c.ID(name), Name: name}, Range("3.4", release)))
}

// Promise has members promise for the open raise, if there is one.
func (c *Cluster) Promise(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Must(membership.Promise(c.ID(name), c.Current().Version.Raise))
	}
}

// Propose implements [membership.Proposer].
func (c *Cluster) Propose(_ context.Context, command *recordpb.Command) (proto.Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b, err := c.Backend.Batch()
	if err != nil {
		return nil, err
	}
	c.index++
	result, refusal := c.Writer().Apply(b, command.GetCluster(), c.index)
	if err := c.Commit(b); err != nil {
		return nil, err
	}
	return result, refusal
}

// Commit commits a batch, and publishes what it has changed.
func (c *Cluster) Commit(b backend.Batch) error {
	err := b.Commit()
	if err == nil {
		c.Published.Publish()
	}
	return err
}

// Do applies a command.
func (c *Cluster) Do(command *recordpb.ClusterCommand) error {
	_, err := c.Current().Propose(context.Background(), c, command)
	return err
}

// Must applies a command, and fails the test if it is refused.
func (c *Cluster) Must(command *recordpb.ClusterCommand) {
	c.t.Helper()
	c.must(c.Do(command))
}

// Position has the last index, and every voter in its configuration.
func (c *Cluster) Position() consensus.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return consensus.Position{Index: c.index, Configuration: consensus.Configuration{Voters: c.Current().Voters()}}
}

// Await fails the test unless a condition comes true.
func (c *Cluster) Await(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s, in the state %+v", what, c.Current())
		}
	}
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
