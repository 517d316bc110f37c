package leasekeeper

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// Between keepers, a request is a question's byte and then the lease IDs, and a
// reply is each lease's granted time and time left. All numbers are big-endian
// and eight bytes long. Every release uses this format.
const (
	numberSize = 8
	ttlSize    = 2 * numberSize
)

// retryPause is the pause after a failed question, unless the leader changes first.
const retryPause = 20 * time.Millisecond

// maxCalls bounds the prompt calls to the leader, and likewise the others. Further
// ones wait. The leader takes only so many calls from one member, and reads and
// Raft need their share.
const maxCalls = 2048

var errMalformed = errors.New("lease: malformed message from another member")

var errInactive = status.Error(codes.Unavailable, "rung: this cluster does not time its leases at present; see `rungctl status`")

// Renew gives each lease its full time again, and returns one TTL for each ID.
func (k *Keeper) Renew(ctx context.Context, ids []int64) ([]TTL, error) {
	return k.ask(ctx, askRenewal, ids)
}

// RenewPromptly is Renew, except that it answers [Deferred] for a lease rather
// than wait for a busy apply.
func (k *Keeper) RenewPromptly(ctx context.Context, ids []int64) ([]TTL, error) {
	ttls, err := k.ask(ctx, askPromptRenewal, ids)
	for i := range ttls {
		// This member may have applied a revocation before the leader.
		if ttls[i].Granted > 0 && !k.cfg.Table.Exists(ids[i]) {
			ttls[i] = Deferred
		}
	}
	return ttls, err
}

// TimeToLive returns a lease's granted time and its time left.
func (k *Keeper) TimeToLive(ctx context.Context, id int64) (TTL, error) {
	ttls, err := k.ask(ctx, askTimeLeft, []int64{id})
	if err != nil {
		return TTL{}, err
	}
	return ttls[0], nil
}

// ask puts a question to the leader, whoever that is or becomes. Every question
// is safe to repeat.
func (k *Keeper) ask(ctx context.Context, q question, ids []int64) ([]TTL, error) {
	bounded, cancel := context.WithTimeout(ctx, k.cfg.RequestTimeout)
	defer cancel()
	var (
		ttls []TTL
		ok   bool
	)
	// Only a first attempt is shared, so that callers who leave cannot keep failing the rest.
	if shared := k.trips[q]; shared != nil {
		ttls, ok = shared.share(bounded, ids, func(ctx context.Context, ids []int64) ([]TTL, bool) {
			return k.askOnce(ctx, q, ids, false)
		})
	}
	for !ok && bounded.Err() == nil {
		ttls, ok = k.askOnce(bounded, q, ids, true)
	}
	switch {
	case ok:
		return ttls, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case !k.active.Load():
		return nil, errInactive
	case k.cfg.Status().Leader == 0:
		return nil, rpctypes.ErrGRPCNoLeader
	default:
		return nil, rpctypes.ErrGRPCTimeout
	}
}

// askOnce asks the present leader. When that fails, it returns once another
// attempt is worth making. alone says that the leases are one caller's.
func (k *Keeper) askOnce(ctx context.Context, q question, ids []int64, alone bool) ([]TTL, bool) {
	ctx, cancel := k.untilLeaderChanges(ctx)
	defer cancel()

	var (
		ttls []TTL
		err  error
	)
	switch leader := k.cfg.Status().Leader; {
	case !k.active.Load():
		err = errInactive
	case leader == 0:
		err = errNotLeading
	case leader == k.cfg.ID:
		ttls, err = k.answer(ctx, q, ids)
	default:
		ttls, err = k.call(ctx, leader, q, ids)
		// Another member's error arrives as text.
		if q == askPromptRenewal && err != nil && err.Error() == errMalformed.Error() {
			if !alone {
				return nil, false // in the older question, one lease can hold up the rest
			}
			ttls, err = k.call(ctx, leader, askRenewal, ids)
		}
	}
	if err == nil {
		return ttls, true
	}
	_ = wake.Sleep(ctx, retryPause) // a change of leader only cuts the pause short
	return nil, false
}

func (k *Keeper) call(ctx context.Context, leader consensus.ID, q question, ids []int64) ([]TTL, error) {
	calls := k.slowCalls
	if q == askPromptRenewal {
		calls = k.promptCalls
	}
	if err := calls.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer calls.Release(1)

	request := append(make([]byte, 0, 1+len(ids)*numberSize), byte(q))
	for _, id := range ids {
		request = appendNumber(request, id)
	}
	reply, err := k.cfg.Transport.Call(ctx, leader, request)
	if err != nil {
		return nil, err
	}
	if len(reply) != len(ids)*ttlSize {
		return nil, errMalformed
	}
	ttls := make([]TTL, len(ids))
	for i := range ttls {
		at := reply[i*ttlSize:]
		ttls[i] = TTL{Granted: number(at), Left: number(at[numberSize:])}
	}
	return ttls, nil
}

// serve answers another member's call.
func (k *Keeper) serve(ctx context.Context, _ consensus.ID, request []byte) ([]byte, error) {
	if len(request)%numberSize != 1 {
		return nil, errMalformed
	}
	q := question(request[0])
	if q < askRenewal || q > askPromptRenewal {
		return nil, errMalformed
	}
	ids := make([]int64, len(request)/numberSize)
	for i := range ids {
		ids[i] = number(request[1+i*numberSize:])
	}

	ctx, cancel := context.WithTimeout(ctx, k.cfg.RequestTimeout)
	defer cancel()
	ctx, release := k.untilLeaderChanges(ctx)
	defer release()
	ttls, err := k.answer(ctx, q, ids)
	if err != nil {
		return nil, err
	}
	reply := make([]byte, 0, len(ttls)*ttlSize)
	for _, s := range ttls {
		reply = appendNumber(appendNumber(reply, s.Granted), s.Left)
	}
	return reply, nil
}

func appendNumber(b []byte, n int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(n)) }

func number(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }
