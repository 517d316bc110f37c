package faults

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// requests are the calls with which an operator takes a step. A cut-over overrules the blocker
// that the stray client is.
var requests = map[MoveAction]admin.MoveRequest{
	CutOver:           {Step: admin.MoveCutover, Force: true},
	CutOverUnpromised: {Step: admin.MoveCutover, Force: true},
	GoBack:            {Step: admin.MoveBack},
	FinalizeMove:      {Step: admin.MoveFinalize},
	Promote:           {Step: admin.MovePromote},
	AwaitRestore:      {Step: admin.MoveReseed},
	Reseed:            {Step: admin.MoveReseed},
}

// prepare does the part of a step that comes before its faults.
func (m *mover) prepare(ctx context.Context, step MoveStep) error {
	// Shrinking may have dropped the step that upgraded Rung.
	if needsNewest(step.Action) {
		if err := m.upgrade(ctx, m.rung); err != nil {
			return err
		}
	}
	switch step.Action {
	case CutOver, CutOverUnpromised:
		return m.moveClients(ctx, m.rung)
	case GoBack:
		return m.stray.letIn()
	case FinalizeMove:
		m.owed = append(m.owed, m.stray)
	case Promote:
		return m.loseSource(ctx)
	case Diverge:
		return m.restoreOlderSource(ctx)
	case RestoreTrail:
		return m.restoreFromRung(ctx)
	default:
	}
	return nil
}

// act takes a step beside its faults.
func (m *mover) act(ctx context.Context, step MoveStep) error {
	switch step.Action {
	case Seed:
		if err := m.launch(); err != nil {
			return err
		}
	case Abandon:
		return m.abandonAlive(ctx, step)
	case CutOverUnpromised:
		return m.cutOverUnpromised(ctx)
	default:
	}
	if err := m.beside(ctx, step, func(ctx context.Context) error { return m.perform(ctx, step) }); err != nil {
		return err
	}
	switch step.Action {
	case ChangeUsers, ChangeSourceUsers:
		return inTurn(ctx, m.source.Cluster.AwaitReady, m.awaitNewUser, m.noteAccounts)
	case RestoreTrail:
		return m.replaceStray(ctx)
	default:
		return nil
	}
}

func (m *mover) perform(ctx context.Context, step MoveStep) error {
	switch step.Action {
	case Seed:
		return m.awaitStage(ctx, following)
	case CutOver, GoBack, FinalizeMove, Promote, AwaitRestore:
		return m.insist(ctx, step)
	case Reseed:
		if err := m.insist(ctx, step); err != nil {
			return err
		}
		return m.awaitStage(ctx, following)
	case MendRoute:
		m.route.mend()
		return m.awaitStage(ctx, finalized)
	case BreakTrail:
		return m.source.call(ctx, "a write to the closed source", m.breakTrail)
	case RestoreTrail:
		// Rung shuts out the source's clients only once it has compared the keys.
		return m.awaitStatus(ctx, "the restored source to be closed", func(s *admin.MoveStatus) (bool, error) {
			// After an outage of all its members, Rung cannot tell the restore from an abandon.
			if len(step.OnRung) > 0 && strings.Contains(strings.Join(s.Problems, ""), "cutover --force") {
				_, _ = m.ask(ctx, CutOver, callPatience) // the next status says what came of it
			}
			return s.Phase != admin.MoveAwaitingRestore && s.Closed, awaiting.checkPhase(s)
		})
	case Outrun:
		return m.outrun(ctx)
	case CompactBoth:
		return m.compact(ctx)
	case ChangeUsers:
		return m.changeUsers(ctx, m.rung)
	case ChangeSourceUsers:
		return m.changeUsers(ctx, m.source)
	case UpgradeRung:
		return m.upgrade(ctx, m.rung)
	case UpgradeSource:
		return m.upgrade(ctx, m.source)
	default:
		return nil
	}
}

// launch starts the members of Rung that are down, and waits for nothing.
func (m *mover) launch() error {
	for _, member := range m.rung.Cluster.Members() {
		if !member.Running() {
			if err := member.Start(); err != nil {
				return err
			}
		}
	}
	return nil
}

// ask makes one call for a step. A call that hangs is given up after patience.
func (m *mover) ask(ctx context.Context, action MoveAction, patience time.Duration) (*admin.MoveReport, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := m.rung.Cluster.Client(ctx)
	if err != nil {
		return nil, err
	}
	return admin.NewClient(client.ActiveConnection()).Move(ctx, requests[action])
}

const callPatience = 30 * time.Second

// rulesOut matches a blocker that no repeat gets past.
var rulesOut = regexp.MustCompile(`trails no longer|while the phase is (diverged|abandoned)`)

// insist repeats a step until it is taken, as an operator does after a fault. It leaves a
// phase that rules the step out for its caller to find.
func (m *mover) insist(ctx context.Context, step MoveStep) error {
	if step.Cancelled > 0 {
		_, _ = m.ask(ctx, step.Action, step.Cancelled) // the next call finds out what came of it
	}
	return m.rung.Cluster.Await(ctx, "the step "+string(requests[step.Action].Step), func(context.Context) error {
		report, err := m.ask(ctx, step.Action, callPatience)
		if err != nil {
			return err
		}
		if report.Done {
			if step.Action == CutOver {
				m.stray.ShutOut()
			}
			return nil
		}
		blockers := strings.Join(report.Blockers, "; ")
		m.world.Logf("blocked: %s", blockers)
		if rulesOut.MatchString(blockers) {
			return nil
		}
		sleep(ctx, 2*m.plan.Heartbeat)
		return errors.New(blockers)
	})
}

func (m *mover) cutOverUnpromised(ctx context.Context) error {
	members, err := m.rung.Cluster.LeaderLast(ctx)
	if err != nil {
		return err
	}
	silent := members[0]
	if err := silent.Arm(cluster.MoveDraining); err != nil {
		return err
	}
	err = m.rung.Cluster.Await(ctx, "a cut-over to ask for promises", func(context.Context) error {
		report, err := m.ask(ctx, CutOverUnpromised, callPatience)
		if err == nil && !report.Done && !silent.Tripped() {
			err = fmt.Errorf("%q", report.Blockers)
		}
		if silent.Tripped() {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	err = m.awaitStatus(ctx, "the cut-over to end", func(s *admin.MoveStatus) (bool, error) {
		if s.Phase != admin.MoveFollowing && s.Phase != admin.MoveCuttingOver {
			return false, fmt.Errorf("a cut-over went on without a promise: the phase is %s", s.Phase)
		}
		return s.Phase == admin.MoveFollowing, nil
	})
	if err != nil {
		return err
	}
	silent.Kill() // it may still be dying
	return silent.Start()
}

// breakTrail does nothing to a trail that a fault has broken already, since that source is fenced.
func (m *mover) breakTrail(ctx context.Context, client *clientv3.Client) error {
	_, err := client.Put(ctx, "intruder", "")
	if errors.Is(err, rpctypes.ErrCorrupt) {
		return m.awaitStatus(ctx, "the status", func(s *admin.MoveStatus) (bool, error) {
			if s.Phase != admin.MoveDetached {
				return false, err
			}
			return true, nil
		})
	}
	return err
}

// compact spares the latest revisions, since Rung refuses to compact what the source lacks.
func (m *mover) compact(ctx context.Context) error {
	return m.rung.call(ctx, "a compaction", func(ctx context.Context, client *clientv3.Client) error {
		now, err := client.Get(ctx, "revision")
		if err != nil {
			return err
		}
		if _, err = client.Compact(ctx, now.Header.GetRevision()-writesPerMoveStep); errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
}

func (m *mover) outrun(ctx context.Context) error {
	m.route.cut()
	err := inTurn(ctx, m.stray.AwaitWrites, m.stray.AwaitWrites,
		func(ctx context.Context) error { return m.source.call(ctx, "a compaction", compact) })
	if m.route.mend(); err != nil {
		return err
	}
	return m.rung.call(ctx, "a read of the new copy", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Get(ctx, "health")
		return err
	})
}

func (m *mover) user() string { return fmt.Sprint("user", m.users) }

func (m *mover) changeUsers(ctx context.Context, on *Runner) error {
	former := m.user()
	m.users++
	name := m.user()
	changes := []func(context.Context, *clientv3.Client) (any, error){
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.RoleAdd(ctx, name) },
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.RoleGrantPermission(ctx, name, name, "", clientv3.PermissionType(clientv3.PermRead))
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserDelete(ctx, former) },
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserAdd(ctx, name, name) },
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserGrantRole(ctx, name, name) },
	}
	for i, change := range changes {
		err := on.call(ctx, "a change of users", func(ctx context.Context, client *clientv3.Client) error {
			_, err := change(ctx, client)
			// An earlier try may have taken effect.
			if errors.Is(err, rpctypes.ErrRoleAlreadyExist) || errors.Is(err, rpctypes.ErrUserAlreadyExist) || i == 2 && errors.Is(err, rpctypes.ErrUserNotFound) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitNewUser waits until both sides have the latest user. An abandoned source must then keep it.
func (m *mover) awaitNewUser(ctx context.Context) error {
	for _, r := range []*Runner{m.rung, m.source} {
		err := r.call(ctx, "both sides to have a new user", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.UserGet(ctx, m.user())
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) upgrade(ctx context.Context, r *Runner) error {
	newest := m.plan.Move.Newest
	if err := r.roll(ctx, Step{Release: newest}, r.Cluster.Members()[0]); err != nil {
		return err
	}
	return r.awaitStatus(ctx, "the upgrade to end", func(s *admin.Status) bool { return cluster.ReleaseOf(s.ClusterVersion.String()) == newest })
}

// loseSource cuts Rung off from the source. What the source takes from then on is its own.
func (m *mover) loseSource(ctx context.Context) error {
	if m.at == diverged {
		m.stray.Stop()
		m.owed = append(m.owed, m.onlyCopied)
	} else if err := inTurn(ctx, m.stopLoad, m.retireStray, m.awaitEqual); err != nil {
		return err
	}
	// The copy learns of a lease without keys only when it polls, and a promotion does not wait for that.
	for _, l := range m.owed {
		l.granted, l.revoked = nil, nil
	}
	m.route.cut()
	return m.replaceStray(ctx)
}

func (m *mover) restoreOlderSource(ctx context.Context) error {
	if err := inTurn(ctx, m.stopLoad, m.retireStray); err != nil {
		return err
	}
	backup, err := saveBackup(ctx, m.source.Cluster, "older.db")
	if err != nil {
		return err
	}
	if m.onlyCopied, err = m.startLedger(m.source, "copied"); err != nil {
		return err
	}
	if err := m.onlyCopied.AwaitWrites(ctx); err != nil {
		return err
	}
	m.onlyCopied.Stop()
	return inTurn(ctx, m.awaitEqual, func(ctx context.Context) error { return m.restoreSource(ctx, backup) }, m.replaceStray)
}

// restoreFromRung stops the stray client, which would spoil a source that is open for a moment.
func (m *mover) restoreFromRung(ctx context.Context) error {
	if err := m.retireStray(ctx); err != nil {
		return err
	}
	backup, err := saveBackup(ctx, m.rung.Cluster, "trail.db")
	if err != nil {
		return err
	}
	return m.restoreSource(ctx, backup, "--bump-revision=0")
}

// restoreSource replaces the data of every member of the source, and starts them. The flags are for Rung.
func (m *mover) restoreSource(ctx context.Context, backup string, flags ...string) (err error) {
	m.source.Cluster.Kill()
	for _, member := range m.source.Cluster.Members() {
		var tool cluster.Binary
		args := slices.Concat([]string{"snapshot", "restore", backup}, member.IdentityFlags())
		if m.plan.Move.Source.Etcd {
			tool, err = Etcdutl(m.world.Etcd)
		} else {
			// An older release could not read Rung's backup.
			tool, err = m.world.Builds.For(member.Name, m.plan.Move.Newest)
			member.Binary, args = tool, slices.Concat(args, flags, []string{"--backend=" + member.Backend, "--consensus=" + member.Consensus})
		}
		if err := errors.Join(err, member.Wipe()); err != nil {
			return err
		}
		if exit, err := member.Offline(ctx, tool, args...); err != nil || exit.Code != 0 {
			return errors.Join(fmt.Errorf("the source cannot be restored: %s", exit), err)
		}
		if err := m.source.Disks.Of(member).Settle(); err != nil {
			return err
		}
	}
	for _, member := range m.source.Cluster.Members() {
		err = errors.Join(err, member.Start())
	}
	return err
}

// Etcdutl returns the one beside the newest etcd, the only one that is built with its tools.
func Etcdutl(etcd cluster.Binaries) (cluster.Binary, error) {
	newest, err := etcd.Release(slices.MaxFunc(etcd.Releases(), cluster.Release.Compare))
	if err != nil {
		return "", err
	}
	server, err := filepath.EvalSymlinks(string(newest))
	return cluster.Binary(filepath.Join(filepath.Dir(server), "etcdutl")), err
}

// checkFenced checks that not even the root role can change the source of a move that is over.
func (m *mover) checkFenced(ctx context.Context) (verdict error) {
	err := m.source.call(ctx, "the fence to refuse a delete", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Delete(ctx, "stray/", clientv3.WithPrefix())
		if err == nil {
			verdict = errors.New("a delete got through the fence")
		} else if !errors.Is(err, rpctypes.ErrCorrupt) {
			return err
		}
		return nil
	})
	return errors.Join(err, verdict)
}
