package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// derivation is what released binaries did to a fixture's directory.
type derivation string

const (
	// migratedOnline was killed during a downgrade, once its data was migrated.
	migratedOnline derivation = "online"
	// migratedOffline went through "rung migrate", and has not started since.
	migratedOffline derivation = "offline"
	// sentSnapshot was killed once it had sent a snapshot to its learner. The
	// archive holds that snapshot too.
	sentSnapshot derivation = "snapshot"
)

// derivations only grows, as each row stands for data that users hold. Its
// releases must be those of the released commit.
var derivations = []struct {
	how      derivation
	from, to string
}{
	{migratedOnline, "3.7.0", "3.4.0"},
	{migratedOffline, "3.7.0", "3.4.0"},
	{migratedOffline, "3.4.0", "3.7.0"},
	{sentSnapshot, "3.4.0", "3.4.0"},
	{sentSnapshot, "3.7.0", "3.7.0"},
}

// derived is frozen data that was made from a fixture. No client has written to
// it since, so the source's expectation still gives the users' data.
type derived struct {
	source fixture
	how    derivation
	// release is the storage version of the result.
	release version.Version
	archive string
}

func (d derived) String() string { return strings.TrimSuffix(filepath.Base(d.archive), ".tar.gz") }

// derivedFrom lists what must be frozen beside the fixtures.
func (r repository) derivedFrom(fixtures []fixture) []derived {
	var all []derived
	for _, row := range derivations {
		for _, f := range fixtures {
			if f.release.String() != row.from {
				continue
			}
			dir, name := "migrated", fmt.Sprintf("%s-%s-to-%s", row.how, row.from, row.to)
			if row.how == sentSnapshot {
				dir, name = "snapshots", row.from
			}
			all = append(all, derived{
				source: f, how: row.how, release: version.MustParse(row.to),
				archive: filepath.Join(r.testdata(), dir, name+"-"+filepath.Base(f.archive)),
			})
		}
	}
	return all
}

// derive writes the archive with the released binaries.
func derive(ctx context.Context, d derived, released cluster.Binaries, dir string) error {
	binary, err := released.Release(cluster.ReleaseOf(d.source.release.String()))
	if err != nil {
		return err
	}
	c, m, err := newCluster(d.source, binary, dir, withLearner)
	if err != nil {
		return err
	}
	staged := filepath.Join(dir, "staged")
	if err := errors.Join(d.record(ctx, c, m, released, staged), c.Close()); err != nil {
		return err
	}
	archive, err := pack(os.DirFS(staged))
	if err != nil {
		return err
	}
	return create(d.archive, archive)
}

// record leaves the archive's files in staged.
func (d derived) record(ctx context.Context, c *cluster.Cluster, m *cluster.Member, released cluster.Binaries, staged string) error {
	data := filepath.Join(staged, dataEntry)
	err := errors.Join(
		os.Mkdir(staged, 0o700),
		unpack(d.source.archive, staged),
		os.Remove(filepath.Join(staged, backupEntry)),
		os.Rename(data, m.DataDir()),
	)
	if err != nil {
		return err
	}
	if err := m.Restart(ctx); err != nil {
		return err
	}
	switch d.how {
	case migratedOnline:
		err = d.migrateOnline(ctx, c, m)
	case migratedOffline:
		err = d.migrateOffline(ctx, m, released)
	case sentSnapshot:
		err = captureSnapshot(ctx, c, filepath.Join(staged, snapshotEntry))
	}
	c.Kill()
	if err != nil {
		return err
	}
	return os.Rename(m.DataDir(), data)
}

func (d derived) migrateOnline(ctx context.Context, c *cluster.Cluster, m *cluster.Member) error {
	client, err := unblock(ctx, m)
	if err != nil {
		return err
	}
	service := admin.NewClient(client.ActiveConnection())
	if _, err := service.Downgrade(ctx, admin.DowngradeRequest{Target: d.release.String()}); err != nil {
		return err
	}
	return c.Await(ctx, "the end of the migration", func(ctx context.Context) error {
		status, err := service.Status(ctx)
		if err == nil && status.Phase != version.Downgrading {
			err = fmt.Errorf("the phase is %s", status.Phase)
		}
		return err
	})
}

func (d derived) migrateOffline(ctx context.Context, m *cluster.Member, released cluster.Binaries) error {
	if _, err := unblock(ctx, m); err != nil {
		return err
	}
	if err := m.Stop(ctx); err != nil {
		return err
	}
	newer := slices.MaxFunc([]version.Version{d.source.release, d.release}, version.Version.Compare)
	var err error
	if m.Binary, err = released.Release(cluster.ReleaseOf(newer.String())); err != nil {
		return err
	}
	_, err = offline(ctx, m, "migrate", "--data-dir="+m.DataDir(), "--target-version="+d.release.Series())
	return err
}

// unblock removes the learner, the alarm and the hold that the script left,
// which would stop a change of version or a write.
func unblock(ctx context.Context, m *cluster.Member) (*clientv3.Client, error) {
	client, err := m.Client(ctx)
	if err != nil {
		return nil, err
	}
	list, err := client.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	for _, listed := range list.Members {
		if listed.IsLearner {
			err = errors.Join(err, errOf(client.MemberRemove(ctx, listed.ID)))
		}
	}
	return client, errors.Join(err,
		errOf(client.AlarmDisarm(ctx, new(clientv3.AlarmMember))),
		admin.NewClient(client.ActiveConnection()).Finalize(ctx),
	)
}
