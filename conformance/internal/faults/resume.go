package faults

import (
	"context"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/load"
)

// fate is what a cluster that has given up writes must have done with one. It is zero if either will do.
type fate struct{ kept, gone bool }

// resume checks a cluster that has given up some of the operations, and starts another load.
func (r *Runner) resume(ctx context.Context, operations []load.Operation, fateOf func(load.Operation) fate) error {
	if err := r.awaitLive(ctx); err != nil {
		return err
	}
	var next *clientv3.PutResponse
	err := r.call(ctx, "a new revision", func(ctx context.Context, client *clientv3.Client) (err error) {
		next, err = client.Put(ctx, "revision", "")
		return err
	})
	if err != nil {
		return err
	}
	for _, op := range operations {
		if op.Revision >= next.Header.GetRevision() {
			return fmt.Errorf("revision %d is used again, after %s", next.Header.GetRevision(), op)
		}
		switch fate := fateOf(op); {
		case op.Kind != load.Append:
		case fate.kept:
			r.kept = append(r.kept, op)
		case fate.gone:
			r.gone = append(r.gone, op)
		}
	}
	if err := r.checkEarlierLoads(ctx); err != nil {
		return err
	}
	return r.startLoad(ctx)
}

// checkEarlierLoads looks at the keys of the loads before the present one, whose history covers only its own.
func (r *Runner) checkEarlierLoads(ctx context.Context) error {
	versions := map[string]int64{}
	err := r.call(ctx, "the keys", func(ctx context.Context, client *clientv3.Client) error {
		keys, err := client.Get(ctx, "/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
		if err != nil {
			return err
		}
		for _, kv := range keys.Kvs {
			versions[string(kv.Key)] = kv.Version
		}
		return nil
	})
	if err != nil {
		return err
	}
	notAt := func(version int64, operations []load.Operation) []load.Operation {
		return slices.DeleteFunc(slices.Clone(operations), func(op load.Operation) bool { return versions[op.Key] == version })
	}
	if wrong := notAt(1, r.kept); len(wrong) > 0 {
		return fmt.Errorf("%d of the survivor's %d writes are missing or repeated, such as %s", len(wrong), len(r.kept), wrong[0])
	}
	if back := notAt(0, r.gone); len(back) > 0 {
		return fmt.Errorf("%d writes that were given up are back, such as %s", len(back), back[0])
	}
	return nil
}
