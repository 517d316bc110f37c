package authservice

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// WhilePermitted runs a call that waits, for as long as its client may run the
// transaction needs, which must name no lease. Once it may not, the context of
// wait ends, and the result is the refusal. That context ends a moment after the
// change, so wait has to call check between reading a key and sending it.
func (g *Guard) WhilePermitted(ctx context.Context, needs *pb.TxnRequest, wait func(ctx context.Context, check func() error) error) error {
	permits := func(caller *recordpb.Caller) error { return g.store.CheckTxn(caller, needs, nil) }
	caller, err := g.require(ctx, permits)
	if err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	watching.Go(func() {
		for ctx.Err() == nil {
			view := g.store.View()
			if err := permits(caller); err != nil {
				end(err)
			}
			select {
			case <-view.Current().Done():
			case <-ctx.Done():
			}
		}
	})

	err = wait(ctx, func() error { return permits(caller) })
	if refusal := permits(caller); refusal != nil {
		return refusal
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
