package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

var errTailDurable = errors.New("the backend made a part of the log's tail durable before the kill")

// freeze writes a fixture's archive, and its expectation if that is missing.
func freeze(ctx context.Context, f fixture, binary cluster.Binary, dir string) error {
	c, m, err := newCluster(f, binary, dir, founderAlone)
	if err != nil {
		return err
	}
	staged := filepath.Join(dir, "staged")
	seen, err := record(ctx, f, c, m, staged)
	if err := errors.Join(err, c.Close()); err != nil {
		return err
	}
	archive, err := pack(os.DirFS(staged))
	if err != nil {
		return err
	}
	switch err := create(f.expectation, []byte(seen.String())); {
	case errors.Is(err, fs.ErrExist):
		want, err := readContents(f.expectation)
		if err != nil {
			return err
		}
		if err := want.compare(seen); err != nil {
			return err
		}
	case err != nil:
		return err
	}
	return create(f.archive, archive)
}

// record runs the script, and leaves the archive's files in staged. It returns
// what the process that took the writes served, so no replay has a part in the
// expectation.
func record(ctx context.Context, f fixture, c *cluster.Cluster, m *cluster.Member, staged string) (contents, error) {
	const eagerCheckpoints = "--lease-checkpoint-interval=20ms"
	start := c.Start
	if f.moves() {
		if err := recordMove(ctx, f, c, m, staged); err != nil {
			return nil, err
		}
		start = m.Restart
	}
	m.Flags = []string{eagerCheckpoints, "--snapshot-count=10", "--snapshot-catchup-entries=5"}
	if err := start(ctx); err != nil {
		return nil, err
	}
	client, err := m.Client(ctx)
	if err != nil {
		return nil, err
	}
	err = c.Await(ctx, "cluster version "+f.release.String(), func(ctx context.Context) error {
		status, err := admin.NewClient(client.ActiveConnection()).Status(ctx)
		if err == nil && status.ClusterVersion != f.release {
			err = fmt.Errorf("it is %s", status.ClusterVersion)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	steps := script{ctx: ctx, fixture: f, cluster: c, client: client}
	if err := steps.base(); err != nil {
		return nil, err
	}

	// A clean stop makes the base durable, and without the flags nothing is cut.
	m.Flags = []string{eagerCheckpoints}
	if err := m.Restart(ctx); err != nil {
		return nil, err
	}
	beforeTail, err := m.Status(ctx)
	if err != nil {
		return nil, err
	}
	if err := steps.tail(); err != nil {
		return nil, err
	}
	seen, err := observe(ctx, f, m)
	if err != nil {
		return nil, err
	}
	if err := saveBackup(ctx, client, filepath.Join(staged, backupEntry)); err != nil {
		return nil, err
	}
	m.Kill()

	// The copy comes first, so that not even inspect has opened the frozen files.
	if err := os.CopyFS(filepath.Join(staged, dataEntry), os.DirFS(m.DataDir())); err != nil {
		return nil, err
	}
	switch found, err := inspect(ctx, m); {
	case err != nil:
		return nil, err
	case found.State.Applied > beforeTail.RaftAppliedIndex || found.Log.Unapplied == 0:
		return nil, errTailDurable
	case found.Log.Base <= 1:
		return nil, errors.New("the log was never cut, so the backend is not the only source of the base")
	}
	return seen, nil
}

func saveBackup(ctx context.Context, client *clientv3.Client, path string) error {
	stream, err := client.Snapshot(ctx)
	if err != nil {
		return err
	}
	backup, err := io.ReadAll(stream)
	if err := errors.Join(err, stream.Close()); err != nil {
		return err
	}
	return create(path, backup)
}

// create makes a file whole or not at all, and fails if it exists.
func create(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	partial := path + ".partial"
	err := os.WriteFile(partial, content, 0o644)
	if err == nil {
		err = os.Link(partial, path)
	}
	return errors.Join(err, os.Remove(partial))
}
