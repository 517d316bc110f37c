package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// handOverEntries is the least that a cut-over, a write and a finalization add to the log.
const handOverEntries = 5

// moves reports whether the fixture's release can follow another cluster.
func (f fixture) moves() bool { return admin.Releases().Enabled(f.release, "moves") }

// recordMove starts the founder by a move from another cluster, and kills it. It stages
// the directory, in which only the log holds the hand-over, and what the founder served.
func recordMove(ctx context.Context, f fixture, c *cluster.Cluster, m *cluster.Member, staged string) (err error) {
	source, err := cluster.New(cluster.Config{
		Dir: filepath.Join(c.Dir(), "source"), Auth: true, Heartbeat: 10 * time.Millisecond,
		Members: []cluster.Settings{{Binary: m.Binary, Backend: f.backend, Consensus: f.consensus}},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	if err := moveFrom(ctx, source, c, m); err != nil {
		return err
	}
	seen, err := observe(ctx, f, m)
	if err != nil {
		return err
	}
	m.Kill()
	if err := os.CopyFS(filepath.Join(staged, movedEntry), os.DirFS(m.DataDir())); err != nil {
		return err
	}
	switch found, err := inspect(ctx, m); {
	case err != nil:
		return err
	case found.Log.Unapplied < handOverEntries:
		return errTailDurable
	}
	return create(filepath.Join(staged, movedExpectationEntry), []byte(seen.without(formsSection).String()))
}

// moveFrom seeds, mirrors, cuts over, trails and finalizes, with a write in each phase.
func moveFrom(ctx context.Context, source, c *cluster.Cluster, m *cluster.Member) error {
	const lease = 5
	if err := source.Start(ctx); err != nil {
		return err
	}
	client, err := source.Client(ctx)
	if err != nil {
		return err
	}
	there := script{ctx: ctx, client: client}
	err = errors.Join(
		errOf(client.RoleAdd(ctx, "moved")),
		errOf(client.RoleGrantPermission(ctx, "moved", "moved/", "moved0", clientv3.PermissionType(clientv3.PermRead))),
		there.grant(lease, 500*time.Hour),
		there.put("moved/seeded", "compacted away"),
		there.put("moved/seeded", "leased", clientv3.WithLease(lease)),
		there.compact(0),
		there.put("moved/deleted", "x"),
	)
	if err != nil {
		return err
	}
	flags, err := source.FollowFlags()
	if err != nil {
		return err
	}
	m.Flags = slices.Concat(m.Flags, flags)
	if err := c.StartFollowing(ctx); err != nil {
		return err
	}
	here := script{ctx: ctx}
	if here.client, err = m.Client(ctx); err != nil {
		return err
	}
	return errors.Join(
		here.put("moved/forwarded", "mirrored"),
		errOf(here.client.Delete(ctx, "moved/deleted")),
		here.move(admin.MoveCutover),
		here.put("moved/trailed", "replayed on the source"),
		here.move(admin.MoveFinalize),
	)
}

func (s script) move(step admin.MoveStep) error {
	report, err := admin.NewClient(s.client.ActiveConnection()).Move(s.ctx, admin.MoveRequest{Step: step})
	if err == nil && !report.Done {
		err = fmt.Errorf("%s is blocked: %v", step, report.Blockers)
	}
	return err
}
