package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/rungkv/rung/internal/cluster"
)

// saveBackup writes a cluster's backup to a file in its directory.
func saveBackup(ctx context.Context, c *cluster.Cluster, name string) (path string, err error) {
	path = filepath.Join(c.Dir(), name)
	// A large backup takes longer than Await allows one attempt.
	return path, c.Await(ctx, "a backup", func(context.Context) error {
		client, err := c.Members()[0].Client(ctx)
		if err != nil {
			return err
		}
		// etcd backs up what the member has, so the member must first catch up.
		if _, err := client.Get(ctx, "health"); err != nil {
			return err
		}
		reply, err := client.SnapshotWithVersion(ctx)
		if err != nil {
			return err
		}
		data, err := io.ReadAll(reply.Snapshot)
		return errors.Join(err, reply.Snapshot.Close(), os.WriteFile(path, data, 0o600))
	})
}

// Accounts returns whether auth is on, and each stored user and role. Only a backup shows the
// users' hashes.
func Accounts(ctx context.Context, c *cluster.Cluster) (lines []string, err error) {
	path, err := saveBackup(ctx, c, "accounts.db")
	if err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	err = db.View(func(tx *bbolt.Tx) (err error) {
		lines = []string{fmt.Sprint("auth is on: ", slices.Equal(tx.Bucket([]byte("auth")).Get([]byte("authEnabled")), []byte{1}))}
		for _, bucket := range []string{"authRoles", "authUsers"} {
			err = errors.Join(err, tx.Bucket([]byte(bucket)).ForEach(func(name, stored []byte) error {
				lines = append(lines, fmt.Sprintf("%s %s: %q", bucket, name, stored))
				return nil
			}))
		}
		return err
	})
	return lines, errors.Join(err, db.Close())
}

// awaitAccounts waits until an open source has the users and roles that it should, and none of the move's.
func (m *mover) awaitAccounts(ctx context.Context) error {
	return m.source.Cluster.Await(ctx, "the source to have its own users and roles", func(context.Context) error {
		lines, err := Accounts(ctx, m.source.Cluster)
		if err == nil && !slices.Equal(lines, m.accounts) {
			err = fmt.Errorf("it has %q, and should have %q", lines, m.accounts)
			sleep(ctx, 5*m.plan.Heartbeat) // a backup is too costly to poll
		}
		return err
	})
}
