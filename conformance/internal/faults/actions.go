package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// writesWhileAway is more entries than a short log keeps.
const writesWhileAway = 100

func (r *Runner) act(ctx context.Context, step Step, subject *cluster.Member) error {
	switch step.Action {
	case Upgrade:
		return r.roll(ctx, step, subject)
	case UpgradeAndRevert:
		return r.waver(ctx, step, subject)
	case RollBack:
		return r.rollBack(ctx, step, subject)
	case Downgrade:
		return r.downgrade(ctx, step.Release)
	case Cancel:
		return r.steer(ctx, "the cancellation", admin.Service.CancelDowngrade)
	case Hold:
		return r.steer(ctx, "the hold", admin.Service.Hold)
	case Finalize:
		return r.steer(ctx, "the end of the hold", admin.Service.Finalize)
	case Compact:
		return r.call(ctx, "a compaction", compact)
	case Defragment:
		return r.call(ctx, "a defragmentation", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.Defragment(ctx, subject.ClientURL())
			return err
		})
	case MoveLeader:
		return r.Cluster.MoveLeader(ctx, r.startingWith(subject)[1])
	case CatchUp:
		return r.catchUp(ctx, subject)
	case Add, AddLearner:
		return r.admit(ctx, step.Action, subject)
	case Force:
		return r.force(ctx, *step.Loss)
	case Remove:
	}
	return nil
}

// call repeats a request until it succeeds.
func (r *Runner) call(ctx context.Context, what string, request func(context.Context, *clientv3.Client) error) error {
	return r.Cluster.Await(ctx, what, func(ctx context.Context) error {
		client, err := r.Cluster.Client(ctx)
		if err != nil {
			return err
		}
		return request(ctx, client)
	})
}

func (r *Runner) steer(ctx context.Context, what string, request func(admin.Service, context.Context) error) error {
	return r.call(ctx, what, func(ctx context.Context, client *clientv3.Client) error {
		return request(admin.NewClient(client.ActiveConnection()), ctx)
	})
}

// awaitStatus waits for an up-to-date status of which something holds.
func (r *Runner) awaitStatus(ctx context.Context, what string, holds func(*admin.Status) bool) error {
	return r.steer(ctx, what, func(service admin.Service, ctx context.Context) error {
		status, err := service.Status(ctx)
		if err == nil && (!status.Quorum || !holds(status)) {
			err = fmt.Errorf("%+v", *status)
		}
		return err
	})
}

// restart puts a member on a binary, and does not wait for it.
func (r *Runner) restart(ctx context.Context, m *cluster.Member, binary cluster.Binary) error {
	err := r.takeAway(func() error {
		m.Binary = binary
		return m.Stop(ctx)
	}, m)
	if err != nil {
		return err
	}
	return r.bringBack(m)
}

func (r *Runner) roll(ctx context.Context, step Step, first *cluster.Member) error {
	members := r.startingWith(first)
	for _, m := range members[:len(members)-step.Spare] {
		binary, err := r.Builds.For(m.Name, step.Release)
		if err != nil {
			return err
		}
		if m.Binary == binary {
			continue
		}
		if err := r.restart(ctx, m, binary); err != nil {
			return err
		}
		if err := m.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) rollBack(ctx context.Context, step Step, first *cluster.Member) error {
	if err := r.awaitStatus(ctx, "the members to settle", func(s *admin.Status) bool { return len(s.Unsettled()) == 0 }); err != nil {
		return err
	}
	if err := r.roll(ctx, step, first); err != nil || step.Spare > 0 {
		return err
	}
	return r.awaitStatus(ctx, "the way back to end", func(s *admin.Status) bool {
		return !s.Downgrading && cluster.ReleaseOf(s.Ceiling.String()) == step.Release
	})
}

func (r *Runner) waver(ctx context.Context, step Step, first *cluster.Member) error {
	former, members := first.Binary, r.startingWith(first)
	step.Spare = 1
	if err := r.roll(ctx, step, first); err != nil {
		return err
	}
	newer := first.Binary
	if err := r.restart(ctx, members[len(members)-1], newer); err != nil {
		return err
	}
	sleep(ctx, r.plan.Heartbeat*time.Duration(r.Seed%8))

	// The fault's kills wait meanwhile, so an exit here is the server's own.
	err := r.takeAway(func() error {
		if err := first.Stop(ctx); err != nil {
			return err
		}
		first.Binary = former
		refused, err := r.tryStart(ctx, first, step.Release)
		if r.Logf("%s refused the former binary: %t", first, refused); refused {
			first.Binary = newer
		}
		return err
	}, first)
	if err != nil {
		return err
	}
	if err := r.bringBack(first); err != nil {
		return err
	}
	return first.AwaitReady(ctx)
}

// tryStart finds out whether a member's binary opens its data, and leaves the
// member stopped. A refusal must name the release that the data needs.
func (r *Runner) tryStart(ctx context.Context, m *cluster.Member, needs cluster.Release) (refused bool, err error) {
	if err := m.StartMayExit(); err != nil {
		return false, err
	}
	defer m.Kill()
	for m.Running() {
		asking, cancel := context.WithTimeout(ctx, time.Second)
		_, err := m.Versions(asking)
		cancel()
		if err == nil || ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		sleep(ctx, 10*time.Millisecond)
	}
	exit, err := m.AwaitExit(ctx)
	if err != nil || m.Tripped() {
		return true, err
	}
	if exit.Code != 1 || !strings.Contains(exit.Output, string(needs)) {
		return true, fmt.Errorf("member %s neither served nor refused its data: %s", m, exit)
	}
	return true, nil
}

// downgrade asks again while the cluster version has yet to rise above target.
func (r *Runner) downgrade(ctx context.Context, target cluster.Release) error {
	return r.steer(ctx, "the downgrade", func(service admin.Service, ctx context.Context) error {
		verdict, err := service.Downgrade(ctx, admin.DowngradeRequest{Target: string(target), IgnoreUnreachable: true})
		if err != nil {
			return err
		}
		if !verdict.Clear() {
			return fmt.Errorf("%+v", verdict.Blockers)
		}
		if verdict.From != verdict.Target {
			return nil
		}
		status, err := service.Status(ctx)
		if err == nil && (!status.Quorum || !status.Downgrading) {
			err = fmt.Errorf("%+v", *status)
		}
		return err
	})
}

func compact(ctx context.Context, client *clientv3.Client) error {
	now, err := client.Get(ctx, "revision")
	if err != nil {
		return err
	}
	if _, err = client.Compact(ctx, now.Header.GetRevision()); errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

func (r *Runner) catchUp(ctx context.Context, m *cluster.Member) error {
	if err := r.takeAway(func() error { return m.Stop(ctx) }, m); err != nil {
		return err
	}
	if err := r.Load.AwaitWrites(ctx, writesWhileAway); err != nil {
		return err
	}
	if err := r.bringBack(m); err != nil {
		return err
	}
	return m.AwaitReady(ctx)
}

// changeMembers makes the call of an action that adds or removes a member, and
// returns the member that the action is about. A new one is like the given one.
func (r *Runner) changeMembers(ctx context.Context, action Action, m *cluster.Member) (*cluster.Member, error) {
	switch action {
	case Add, AddLearner:
		role := cluster.Voter
		if action == AddLearner {
			role = cluster.Learner
		}
		settings := m.Settings
		settings.Name = ""
		added, err := r.Cluster.Add(ctx, settings, role)
		if err != nil {
			return nil, err
		}
		if err := r.Disks.Attach(added); err != nil {
			return nil, err
		}
		return added, added.Start()
	case Remove:
		// If no other member runs its binary, removing it could raise the version.
		onSameBinary := 0
		for _, other := range r.Cluster.Members() {
			if other.Binary == m.Binary {
				onSameBinary++
			}
		}
		if onSameBinary == 1 {
			members := r.Cluster.Members()
			m = members[len(members)-1]
		}
		r.Load.SetEndpoints(slices.DeleteFunc(r.Cluster.Endpoints(), func(url string) bool { return url == m.ClientURL() })...)
		return m, r.Cluster.Remove(ctx, m)
	default:
		return m, nil
	}
}

func (r *Runner) admit(ctx context.Context, action Action, m *cluster.Member) error {
	if err := m.AwaitReady(ctx); err != nil || action != AddLearner {
		return err
	}
	return r.call(ctx, "the promotion", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberPromote(ctx, m.ID())
		if errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return nil
		}
		return err
	})
}
