package membership_test

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
)

var v = version.MustParse

func stored(t *testing.T, c *membershiptest.Cluster) *membership.State {
	t.Helper()
	view, err := c.Backend.View()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = view.Close() }()
	s, err := membership.Read(view)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestFoundersAgree(t *testing.T) {
	one, other := membershiptest.Found(t, "a", "b").Current(), membershiptest.Found(t, "b", "a").Current()
	if !reflect.DeepEqual(one, other) {
		t.Errorf("the order of founders matters: %+v and %+v", one, other)
	}
	// Founders may run different releases, so these never change.
	if got := fmt.Sprintf("%x %v", one.ClusterID, one.Voters()); got != "8fe4b5a02c768ed3 [e10a18c3076ecd08 f3503194f6866424]" {
		t.Errorf("the IDs are now %s", got)
	}
}

func TestBadFoundersAreRefused(t *testing.T) {
	at := func(name string, urls ...string) membership.Founder {
		return membership.Founder{Name: name, PeerURLs: urls}
	}
	for name, founders := range map[string][]membership.Founder{
		"none":       nil,
		"no URL":     {at("a")},
		"no port":    {at("a", "http://a")},
		"a path":     {at("a", "http://a:1/x")},
		"a scheme":   {at("a", "ftp://a:1")},
		"same name":  {at("a", "http://a:1"), at("a", "http://a:2")},
		"shared URL": {at("a", "http://a:1"), at("b", "http://b:1", "http://a:1")},
	} {
		if _, err := membership.Founding("", founders); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	c := membershiptest.Running(t, "3.6", "a", "gone")
	a, gone := c.ID("a"), c.ID("gone")
	at := func(name string) []string { return []string{membershiptest.URL(name)} }
	c.Must(membership.Remove(gone))
	c.Must(membership.Add(membership.Member{ID: 7, PeerURLs: at("l"), Learner: true}, 1))
	c.Must(membership.Add(membership.Member{ID: 9, PeerURLs: at("never-started")}, 1))
	before := c.Current()
	for i, tc := range []struct {
		command *recordpb.ClusterCommand
		want    error
	}{
		{membership.Add(membership.Member{ID: gone, PeerURLs: at("x")}, 1), rpctypes.ErrGRPCMemberExist},
		{membership.Add(membership.Member{ID: 8, PeerURLs: at("a")}, 1), rpctypes.ErrGRPCPeerURLExist},
		{membership.Add(membership.Member{ID: 8, PeerURLs: at("x"), Learner: true}, 1), rpctypes.ErrGRPCTooManyLearners},
		{membership.Remove(gone), rpctypes.ErrGRPCMemberNotFound},
		{membership.Remove(a), rpctypes.ErrGRPCMemberNotEnoughStarted},
		{membership.Update(7, at("a")), rpctypes.ErrGRPCPeerURLExist},
		{membership.Promote(a), rpctypes.ErrGRPCMemberNotLearner},
		{membership.Announce(membership.Identity{ID: gone}, release.All().Range()), rpctypes.ErrGRPCMemberNotFound},
		{membership.Join(a, release.All().Range()), membership.ErrStarted},
		{membership.Join(7, membershiptest.Range("3.4", "3.5")), membership.ErrTooOld},
		{membership.Downgrade(v("3.7")), rpctypes.ErrGRPCInvalidDowngradeTargetVersion},
	} {
		if err := c.Do(tc.command); !errors.Is(err, tc.want) {
			t.Errorf("command %d: got %v, want %v", i, err, tc.want)
		}
	}
	for _, malformed := range []*recordpb.ClusterCommand{{}, {Op: &recordpb.ClusterCommand_Downgrade{Downgrade: "x"}}} {
		if err := c.Do(malformed); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: got %v", malformed, err)
		}
	}
	if c.Current() != before || !reflect.DeepEqual(stored(t, c), before) {
		t.Errorf("the state changed to %+v", stored(t, c))
	}
}

func TestEveryStateIsStoredWhole(t *testing.T) {
	c := membershiptest.Running(t, "3.5", "a", "b")
	self := membership.Identity{ID: c.ID("a"), Name: "a", ClientURLs: []string{"http://a:1"}, Backend: "x", Consensus: "y"}
	for i, step := range []func(){
		func() { c.Must(membership.Announce(self, release.All().Range())) },
		func() { c.Announce("b", "3.7") },
		func() { c.Promise("a") },
		func() { c.Must(membership.Hold()) },
		func() { c.Add(7, "n") },
		func() { c.Must(membership.Join(7, membershiptest.Range("3.6", "3.7"))) },
		func() { c.Must(membership.Downgrade(v("3.4"))) },
		func() { c.Must(membership.Remove(c.ID("b"))) },
	} {
		before, changed := c.Watch()
		step()
		<-changed
		if now := c.Current(); reflect.DeepEqual(now, before) || !reflect.DeepEqual(stored(t, c), now) {
			t.Fatalf("step %d: stored\n%+v\nbut published\n%+v", i, stored(t, c), now)
		}
	}
}

func TestARemovedMemberStaysUntilRaftDropsIt(t *testing.T) {
	c := membershiptest.Running(t, "3.4", "a", "b")
	b, both := c.ID("b"), c.Position().Configuration
	c.Must(membership.Remove(b))
	s, alone := c.Current(), c.Position().Configuration
	if !s.IsRemoved(b) || s.Gone(b, both) || s.PeerURLs(both)[b] == nil {
		t.Error("a member that still votes cannot be reached")
	}
	if !s.Gone(b, alone) || s.PeerURLs(alone)[b] != nil {
		t.Error("a member that has left is still addressed")
	}
}

type stamp struct{ v version.Version }

func (s *stamp) StorageVersion() version.Version           { return s.v }
func (s *stamp) SetStorageVersion(v version.Version) error { s.v = v; return nil }

func TestTheFirstVersionIsStampedOrHaltsTheMember(t *testing.T) {
	for binary, halts := range map[string]bool{"3.5": true, "3.7": false} {
		catalogue, err := release.All().Window(membershiptest.Range("3.4", binary))
		if err != nil {
			t.Fatal(err)
		}
		c, disk := membershiptest.Found(t, "a"), &stamp{v("3.4")}
		c.Store = membership.New(c.Published, catalogue, disk)
		err = c.Do(membership.Initialize(v("3.6")))
		if _, refusal := status.FromError(err); refusal == halts || (disk.v == v("3.6")) == halts || c.Enabled(release.CompactionHashes) == halts {
			t.Errorf("binary %s: got %v and storage version %s", binary, err, disk.v)
		}
	}
}

func TestMembersThatStoppedApartAgreeAfterAReset(t *testing.T) {
	reset := func(c *membershiptest.Cluster, targets ...string) {
		b, err := c.Backend.Batch()
		for _, target := range targets {
			err = errors.Join(err, membership.ResetVersion(b, v(target), 1))
		}
		if err := errors.Join(err, c.Writer().Load(b), c.Commit(b)); err != nil {
			t.Fatal(err)
		}
	}
	tail := func(c *membershiptest.Cluster) {
		for _, command := range []*recordpb.ClusterCommand{
			membership.Hold(),
			membership.Announce(membership.Identity{ID: c.ID("a"), Name: "renamed"}, release.All().Range()),
			membership.Add(membership.Member{ID: 7, PeerURLs: []string{"http://n:1"}}, 0),
			membership.Join(7, release.All().Range()),
		} {
			_, _ = c.Propose(t.Context(), &recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: command}})
		}
	}
	ahead, behind := membershiptest.Running(t, "3.7", "a", "b"), membershiptest.Running(t, "3.7", "a", "b")
	tail(ahead)
	reset(ahead, "3.6", "3.5", "3.5")
	reset(behind, "3.5")
	tail(behind)
	if a, b := ahead.Current(), behind.Current(); !reflect.DeepEqual(a, b) || a.Version.Cluster != v("3.5") {
		t.Errorf("they hold\n%+v and\n%+v", a, b)
	}
}
