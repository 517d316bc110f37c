package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

const undoneKeys = 100_000

// undoBesideLoad has rungctl put deleted keys back while 16 writers work on others: first from
// the history, and then from the backup.
func undoBesideLoad(ctx context.Context, r *rig) error {
	// The backup lies in the cluster's directory, which is not known to the trial's flags.
	for _, m := range r.Members() {
		m.Flags = append(m.Flags, "--backup-to=file://"+filepath.Join(r.Dir(), "backup"), "--backup-unencrypted")
		if err := errors.Join(m.Stop(ctx), m.Restart(ctx)); err != nil {
			return err
		}
	}
	if err := r.fill(ctx, undoneKeys, smallValue); err != nil {
		return err
	}
	for _, source := range []string{"history", "backup"} {
		deleted, err := r.client(0).Delete(ctx, prefix, clientv3.WithPrefix())
		if err == nil && source == "backup" {
			_, err = r.client(0).Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())
		}
		if err != nil {
			return err
		}
		if err := r.undoFrom(ctx, source, deleted.Header.Revision-1); err != nil {
			return err
		}
		back, err := r.client(0).Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err != nil {
			return err
		}
		if err := expectKeys(back, 0, undoneKeys); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) undoFrom(ctx context.Context, source string, revision int64) error {
	name := fmt.Sprintf("Undo of %s keys from the %s", number(undoneKeys), source)
	rungctl, err := filepath.Abs(r.options.rungctl)
	if err != nil {
		return err
	}
	command := cluster.Command{
		Path: rungctl, Env: []string{"XDG_STATE_HOME=" + r.Dir()},
		Args: append(r.ClientFlags(), "undo", "--prefix="+prefix, fmt.Sprint("--to-revision=", revision)),
	}
	return longestWait(name, func(ctx context.Context, r *rig) error {
		return r.timed(name, func() error {
			exit, err := r.RunTool(ctx, command)
			if err == nil && (exit.Code != 0 || !strings.Contains(exit.Output, "from the "+source)) {
				err = errors.New(exit.String())
			}
			return err
		})
	})(ctx, r)
}
