package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
)

// mix gives each kind its share of the operations.
var mix = []Kind{Append, Append, Append, Put, Put, Swap, Swap, Get, Get, Delete}

// writer sends one request at a time.
type writer struct {
	load     *Load
	client   *clientv3.Client
	id       int
	random   *rand.Rand
	sequence int
	// latest is the last value of each register that this writer knows of.
	latest map[string]string
}

func (l *Load) newWriter() *writer {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := l.clients
	l.clients++
	return &writer{load: l, client: l.client, id: id, random: rand.New(rand.NewPCG(l.config.Seed, uint64(id))), latest: map[string]string{}}
}

func (w *writer) run(ctx context.Context, kinds []Kind) {
	pace := time.NewTicker(max(w.load.config.Interval, time.Nanosecond))
	defer pace.Stop()
	for {
		select {
		case <-w.load.stopping:
			return
		case <-ctx.Done():
			return
		case <-pace.C:
			w.perform(ctx, w.plan(kinds[w.random.IntN(len(kinds))]))
		}
	}
}

func (w *writer) plan(kind Kind) Operation {
	w.sequence++
	name := fmt.Sprintf("%d.%d", w.id, w.sequence)
	config := &w.load.config
	op := Operation{Client: w.id, Pinned: w.client != w.load.client, Kind: kind, Key: fmt.Sprintf("%sregister/%d", config.Prefix, w.random.IntN(config.Registers))}
	switch kind {
	case Append:
		op.Key, op.Value = config.Prefix+"ledger/"+name, name
	case Put:
		op.Value = name
	case Swap:
		op.Value, op.Expect = name, w.latest[op.Key]
	case Get, Delete:
	}
	return op
}

// perform sends a planned operation and records its outcome.
func (w *writer) perform(ctx context.Context, op Operation) Operation {
	l := w.load
	ctx, cancel := context.WithTimeout(ctx, l.config.Timeout)
	defer cancel()
	op.Call = l.Elapsed()
	revision, seen, err := w.send(ctx, op)
	op.Return = l.Elapsed()

	if err != nil {
		op.Outcome, op.Error = outcomeOf(op.Kind, err), err.Error()
	} else {
		op.Outcome, op.Revision = Acknowledged, revision
		if len(seen) > 0 {
			op.Seen = l.recordOf(seen[0]).Value
		}
		w.remember(op)
	}
	l.update(func() {
		l.operations = append(l.operations, op)
		l.counts.count(op)
	})
	return op
}

func (w *writer) remember(op Operation) {
	switch {
	case op.Kind == Append:
	case op.Wrote():
		w.latest[op.Key] = op.Value
	default:
		w.latest[op.Key] = op.Seen
	}
}

func (w *writer) send(ctx context.Context, op Operation) (revision int64, seen []*mvccpb.KeyValue, err error) {
	client, size := w.client, w.load.config.ValueSize
	switch op.Kind {
	case Get:
		reply, err := client.Get(ctx, op.Key)
		if err != nil {
			return 0, nil, err
		}
		return reply.Header.GetRevision(), reply.Kvs, nil
	case Delete:
		reply, err := client.Delete(ctx, op.Key, clientv3.WithPrevKV())
		if err != nil {
			return 0, nil, err
		}
		return reply.Header.GetRevision(), reply.PrevKvs, nil
	case Swap:
		return w.swap(ctx, op)
	default:
		reply, err := client.Put(ctx, op.Key, expand(op.Value, size))
		if err != nil {
			return 0, nil, err
		}
		return reply.Header.GetRevision(), nil, nil
	}
}

// swap reads the key in both branches, so that the history shows what the
// comparison was made against.
func (w *writer) swap(ctx context.Context, op Operation) (int64, []*mvccpb.KeyValue, error) {
	size := w.load.config.ValueSize
	expected := clientv3.Compare(clientv3.Version(op.Key), "=", 0)
	if op.Expect != "" {
		expected = clientv3.Compare(clientv3.Value(op.Key), "=", expand(op.Expect, size))
	}
	reply, err := w.client.Txn(ctx).If(expected).
		Then(clientv3.OpGet(op.Key), clientv3.OpPut(op.Key, expand(op.Value, size))).
		Else(clientv3.OpGet(op.Key)).Commit()
	if err != nil {
		return 0, nil, err
	}
	if len(reply.Responses) == 0 {
		return 0, nil, errors.New("the transaction's answer lacks its read")
	}
	return reply.Header.GetRevision(), reply.Responses[0].GetResponseRange().GetKvs(), nil
}

// outcomeOf counts a write as failed only if the server refused it outright.
func outcomeOf(kind Kind, err error) Outcome {
	if kind == Get || errors.Is(err, rpctypes.ErrTooManyRequests) {
		return Failed
	}
	if refusal, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		switch refusal.Code() {
		case codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated, codes.FailedPrecondition:
			return Failed
		default:
		}
	}
	return Unknown
}
