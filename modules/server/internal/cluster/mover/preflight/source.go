// Package preflight looks for reasons not to follow a source, or not to take a step.
// It changes nothing on either side. A check that cannot be made is such a reason.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// oldestSeries is the first whose members survive an AuthStatus call.
var oldestSeries = version.MustParse("3.5")

// Checker makes the checks through one member of the source.
type Checker struct {
	Local  *local.Cluster
	Source *source.Cluster
	Member *source.Member
	// Suspect takes each reason that the operator may overrule. It ignores nil.
	Suspect func(error)
}

// CanFollow makes sure that the source can be followed from state s on.
func (k Checker) CanFollow(ctx context.Context, s move.State) (source.Position, error) {
	at, err := k.Member.Position(ctx)
	if err != nil {
		return at, err
	}
	if at.ClusterID == k.Local.ID {
		return at, fmt.Errorf("%s has this cluster's own ID; give --follow the URLs of the source, and this cluster an --initial-cluster-token of its own", k.Member.URL)
	}
	for _, p := range k.Source.Probes() {
		if p.Err == nil && p.Status.GetHeader().GetClusterId() != at.ClusterID {
			return at, fmt.Errorf("%s and %s belong to different clusters; correct --follow", k.Member.URL, p.URL)
		}
	}
	for _, check := range []func(context.Context) error{k.Member.CheckRoot, k.Versions, k.status, k.noHigherLimits} {
		if err := check(ctx); err != nil {
			return at, err
		}
	}
	return at, k.Alarms(ctx, s)
}

// Versions fails if any member is too old, whether or not a probe has reached it.
func (k Checker) Versions(ctx context.Context) error {
	unseen, err := k.unseenMember(ctx)
	if err != nil {
		return err
	}
	// A member may have answered its first probe since k.Member was picked.
	for _, p := range k.Source.Probes() {
		if err := p.Needs(source.Following); err != nil {
			return err
		}
	}
	if unseen != nil && !k.Local.InPlace {
		switch series, err := k.Member.ClusterVersion(ctx); {
		case err != nil:
			return fmt.Errorf("the version of the source's member %.100q is unknown (%w); start it, and name it in --follow", unseen.Name, err)
		case series.Less(oldestSeries):
			return fmt.Errorf("the source has a member of version %s; upgrade it first", series.Series())
		}
	}
	if _, err := k.Member.AuthStatus(ctx); status.Code(err) == codes.Unimplemented {
		return errors.New("the source is older than 3.5; upgrade it first")
	}
	return nil
}

// unseenMember returns a member of the source that has answered no probe, or nil.
func (k Checker) unseenMember(ctx context.Context) (*pb.Member, error) {
	list, err := k.Member.Members(ctx)
	for _, member := range list.GetMembers() {
		if !slices.ContainsFunc(k.Source.Probes(), func(p source.Probe) bool { return p.Status.GetHeader().GetMemberId() == member.ID }) {
			return member, nil
		}
	}
	return nil, err
}

func (k Checker) status(ctx context.Context) error {
	reply, err := k.Member.Status(ctx)
	switch {
	case err != nil:
		return err
	case reply.GetDowngradeInfo().GetEnabled():
		return errors.New("the source is being downgraded; finish or cancel that first")
	case reply.DbSizeInUse > k.Local.QuotaBytes:
		return fmt.Errorf("the source holds %d bytes, above this cluster's --quota-backend-bytes of %d; raise it", reply.DbSizeInUse, k.Local.QuotaBytes)
	}
	return nil
}

// Alarms fails if the source has an alarm other than the fence of an attempt that is over.
func (k Checker) Alarms(ctx context.Context, s move.State) error {
	alarms, err := k.Member.Alarms(ctx)
	if err != nil {
		return err
	}
	return handover.CheckAlarms(k.Local.ID, s, alarms)
}

// CanTrail makes sure that the source can be closed, and can take this cluster's writes.
func (k Checker) CanTrail(ctx context.Context) error {
	if k.Local.InPlace {
		return k.noLowerLimits(ctx) // no client reaches it
	}
	// A fence on a cluster that forwards its writes would stop nothing.
	switch own, err := k.Member.Move(ctx); {
	case err != nil:
		return fmt.Errorf("ask the source whether it is itself in a move: %s", source.Explain(err))
	case own != nil && own.Phase != admin.MoveFinalized:
		return fmt.Errorf("the source is itself in a move, in the phase %s; end that first", own.Phase)
	}
	for _, p := range k.Source.Probes() {
		k.Suspect(p.Needs(source.Closing))
	}
	if k.Source.CertificateName() == auth.Root {
		k.Suspect(errors.New("--follow-cert is named root, and the source cannot be closed to the other holders of such a certificate; make sure that no client has one"))
	}
	return k.noLowerLimits(ctx)
}

// EveryMember suspects each member of the source that does not answer. One that hangs may
// still hold a request of this cluster's, and apply it when it wakes.
func (k Checker) EveryMember(ctx context.Context) {
	for _, p := range k.Source.Probes() {
		if p.Status.GetIsLearner() {
			continue // it is sent nothing
		}
		if _, err := p.Header(ctx); err != nil {
			k.Suspect(fmt.Errorf("the source's member at %s does not answer (%s), and may still hold a request; start it, or make sure that it is stopped", p.URL, source.Explain(err)))
		}
	}
}
