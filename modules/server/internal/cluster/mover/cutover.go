package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

func (p *step) checkCutOver(ctx context.Context) error {
	if alarms := p.cfg.State.Alarms.All(); len(alarms) > 0 {
		return fmt.Errorf("this cluster has a %s alarm; find its cause, and run `etcdctl alarm disarm`", alarms[0].Type)
	}
	if used := p.cfg.State.LogicalBytes(); used > p.cfg.QuotaBytes {
		return fmt.Errorf("the copy holds %d bytes, above --quota-backend-bytes of %d; raise it", used, p.cfg.QuotaBytes)
	}
	m, err := p.pick(ctx, p.from)
	if err != nil {
		return err
	}
	if err := p.checkSourceForCutOver(ctx, m); err != nil {
		return err
	}
	var reached position
	var keys int
	if p.DryRun {
		reached, keys, err = p.compare(ctx, p.from, m)
	} else if reached, keys, err = p.verify(ctx, p.from, m); err != nil {
		_ = p.conclude(ctx, p.from, err) // the next comparison finds a divergence again
	}
	if err != nil {
		return err
	}
	p.note("All %d keys are equal to the source's at revision %d.", keys, reached.revision)
	if err := p.lookForClients(ctx, m); err != nil {
		return err
	}
	p.suspect(p.checkEveryMember(ctx))
	return nil
}

func (p *step) checkSourceForCutOver(ctx context.Context, m *source.Member) error {
	ctx, cancel := p.bounded(ctx)
	defer cancel()
	if _, _, err := p.checkSource(ctx, p.from, m); err != nil {
		return err
	}
	// A fence on a cluster that forwards its writes would stop nothing. etcd lacks the call.
	if s, _ := admin.NewClient(m.Conn).Status(ctx); s != nil && s.Move != nil && s.Move.Phase != admin.MoveFinalized {
		return fmt.Errorf("the source is itself in a move, in the phase %s; end that first", s.Move.Phase)
	}
	err := p.checkNoLowerLimits(ctx, m)
	if _, lower := errors.AsType[limitError](err); lower {
		p.suspect(err)
	} else if err != nil {
		return err
	}
	if err := p.checkAuth(ctx, m); !errors.Is(err, errAuthDiffers) {
		return err
	}
	return nil
}

func (p *step) cutOver(ctx context.Context) error {
	if err := p.pollAuth(ctx, p.from); err != nil {
		return err
	}
	m, err := p.pick(ctx, p.from)
	if err != nil {
		return err
	}
	// A lease that ran out under the fence would be revoked as soon as that is
	// lifted, and take a revision. This ends those that are due, and extends the rest.
	renewing, cancel := p.bounded(ctx)
	defer cancel()
	ttls, err := renewAll(renewing, m)
	if err != nil {
		return fmt.Errorf("renew the source's leases: %s", explain(err))
	}
	if err := p.storeLeases(ctx, p.from.Stamp, ttls); err != nil {
		return err
	}

	cutting, _ := p.from.CutOver(p.from.Stamp) // the phase has been checked
	err = p.hold(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_CutOver{CutOver: true}}, cutting, func(ctx context.Context) error {
		return p.takeOver(ctx, cutting, m)
	})
	if err == nil {
		p.note("This cluster decides from revision %d on, and the source trails it.", p.state().Final+1)
	}
	return err
}

// takeOver is the part of a cut-over in which writes are held.
func (p *step) takeOver(ctx context.Context, cutting move.State, m *source.Member) error {
	awaited := func() (names []string) {
		cluster := p.cfg.State.Members.Current()
		for _, id := range p.state().Awaited(move.Forwarders(cluster)) {
			member, _ := cluster.Member(id)
			names = append(names, member.String())
		}
		return names
	}
	if p.Await(ctx, func() bool { return len(awaited()) == 0 }) != nil {
		return fmt.Errorf("no promise came from %v", awaited())
	}

	fence := uint64(move.FenceOf(p.cfg.ClusterID, cutting.Attempt))
	if err := m.Fence(ctx, fence); err != nil {
		return fmt.Errorf("fence the source: %s", explain(err))
	}
	failpoint.Reach("move-fenced")
	final, err := p.checkProgress(ctx, cutting, m)
	if err != nil {
		return err
	}
	ttls, err := renewAll(ctx, m)
	if err != nil {
		return fmt.Errorf("renew the source's leases: %s", explain(err))
	}
	if err := p.awaitCopy(ctx, final.revision); err != nil {
		return err
	}
	if err := p.storeLeases(ctx, cutting.Stamp, ttls); err != nil {
		return err
	}
	if err := p.checkAuth(ctx, m); err != nil {
		return err
	}
	if err := checkFence(ctx, m, fence, final.revision); err != nil {
		return err
	}
	if err := p.propose(ctx, cutting.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Own{Own: final.revision}}); err != nil {
		return err
	}
	failpoint.Reach("move-owned")
	return nil
}

// renewAll renews the leases that m knows, and returns the times of those that exist.
func renewAll(ctx context.Context, m *source.Member) (map[int64]int64, error) {
	ids, err := m.Leases(ctx)
	if err != nil {
		return nil, err
	}
	granted, err := m.Renew(ctx, ids)
	ttls := make(map[int64]int64, len(ids))
	for i, ttl := range granted {
		if ttl > 0 {
			ttls[ids[i]] = ttl
		}
	}
	return ttls, err
}

// checkFence makes sure that the fence has held. Anyone with the root role can
// disarm it, and etcd 3.5 drops it when another alarm changes.
func checkFence(ctx context.Context, m *source.Member, fence uint64, final int64) error {
	alarms, err := m.Alarms(ctx)
	if err != nil {
		return err
	}
	header, err := m.Header(ctx)
	switch {
	case err != nil:
		return err
	case !slices.ContainsFunc(alarms, func(a *pb.AlarmMember) bool { return a.MemberID == fence }):
		return errors.New("someone has disarmed the fence on the source")
	case slices.ContainsFunc(alarms, func(a *pb.AlarmMember) bool { return a.Alarm != pb.AlarmType_CORRUPT }):
		return errors.New("the source has raised a NOSPACE alarm")
	case header.GetRevision() != final:
		return fmt.Errorf("the source went from revision %d to %d under the fence", final, header.GetRevision())
	}
	return nil
}
