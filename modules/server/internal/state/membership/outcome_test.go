package membership_test

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
)

// inSnapshot applies commands and hides their results, which it keeps in err.
type inSnapshot struct {
	*membershiptest.Cluster
	err error
}

func (p *inSnapshot) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	_, p.err = p.Cluster.Propose(ctx, c)
	return nil, command.ErrOutcomeUnknown
}

func TestAChangeInsideASnapshotSucceedsIfItWasNotRefused(t *testing.T) {
	c := &inSnapshot{Cluster: membershiptest.Running(t, "3.6", "a", "b", "c")}
	urls := func(name string) []string { return []string{membershiptest.URL(name)} }
	for i, step := range []struct {
		command *recordpb.ClusterCommand
		refused bool
	}{
		{membership.Hold(), false},
		{membership.Finalize(), false},
		{membership.Downgrade(version.MustParse("3.7.0")), true},
		{membership.Downgrade(version.MustParse("3.5.0")), false},
		{membership.Cancel(), false},
		{membership.Add(membership.Member{ID: 7, PeerURLs: urls("a")}, 1), true},
		{membership.Add(membership.Member{ID: 7, PeerURLs: urls("d"), Learner: true}, 1), false},
		{membership.Add(membership.Member{ID: 7, PeerURLs: urls("e")}, 1), true},
		{membership.Update(7, urls("a")), true},
		{membership.Update(7, urls("e")), false},
		{membership.Promote(7), false},
		{membership.Promote(7), true},
		{membership.Remove(7), false},
		{membership.Remove(7), true},
	} {
		list, err := c.Change(t.Context(), c, c.Current(), step.command)
		switch {
		case (c.err != nil) != step.refused:
			t.Fatalf("step %d was applied with %v", i, c.err)
		case step.refused && !errors.Is(err, command.ErrOutcomeUnknown):
			t.Errorf("step %d was refused, and answered with %v", i, err)
		case !step.refused && (err != nil || !proto.Equal(list, c.Current().List())):
			t.Errorf("step %d took effect, and was answered with %v, %v", i, list, err)
		}
	}
}
