package faults

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/internal/cluster"
)

// download writes a member's backup to a file.
func download(ctx context.Context, from *cluster.Member, path string) error {
	client, err := from.Client(ctx)
	if err != nil {
		return err
	}
	response, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	content, err := io.ReadAll(response.Snapshot)
	return errors.Join(err, response.Snapshot.Close(), os.WriteFile(path, content, 0o600))
}

// saveBackup writes a cluster's backup to a file in its directory.
func saveBackup(ctx context.Context, c *cluster.Cluster, name string) (string, error) {
	from, path := c.Members()[0], filepath.Join(c.Dir(), name)
	// A large backup takes longer than Await allows one attempt.
	return path, c.Await(ctx, "a backup", func(context.Context) error {
		client, err := from.Client(ctx)
		if err != nil {
			return err
		}
		// etcd backs up what the member has, so the member must first catch up.
		if _, err := client.Get(ctx, "health"); err != nil {
			return err
		}
		return download(ctx, from, path)
	})
}
