package faults

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/rungkv/rung/internal/cluster"
)

// loseSource cuts Rung off from the source. What the source takes from then on is its own.
func (m *mover) loseSource(ctx context.Context) error {
	if m.at == diverged {
		m.stray.Stop()
		m.owed = append(m.owed, m.onlyCopied)
	} else if err := inOrder(ctx, m.stopLoad, m.retireStray, m.awaitEqual); err != nil {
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
	if err := inOrder(ctx, m.stopLoad, m.retireStray); err != nil {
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
	return inOrder(ctx, m.awaitEqual, func(ctx context.Context) error { return m.restoreSource(ctx, backup) }, m.replaceStray)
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
