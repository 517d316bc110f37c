package lease

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// Between keepers, a request is a question's byte and then the lease IDs, and a
// reply is each lease's granted time and time left. All numbers are big-endian
// and eight bytes long. Every release uses this format.
const (
	numberSize   = 8
	standingSize = 2 * numberSize
)

// askAgain is the pause after a failed question, unless the leader changes first.
const askAgain = 20 * time.Millisecond

var errMalformed = errors.New("lease: malformed message from another member")

// ask puts a question to the leader, whoever that is or becomes. Both questions
// are safe to repeat.
func (k *Keeper) ask(ctx context.Context, q question, ids []int64) ([]standing, error) {
	bounded, cancel := context.WithTimeout(ctx, k.cfg.RequestTimeout)
	defer cancel()
	for bounded.Err() == nil {
		if standings, ok := k.askOnce(bounded, q, ids); ok {
			return standings, nil
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case k.cfg.Status().Leader == 0:
		return nil, rpctypes.ErrGRPCNoLeader
	default:
		return nil, rpctypes.ErrGRPCTimeout
	}
}

// askOnce asks the present leader. When that fails, it returns once another
// attempt is worth making.
func (k *Keeper) askOnce(ctx context.Context, q question, ids []int64) ([]standing, bool) {
	ctx, cancel := k.duringReign(ctx)
	defer cancel()

	var (
		standings []standing
		err       error
	)
	switch leader := k.cfg.Status().Leader; leader {
	case 0:
		err = errNotLeading
	case k.cfg.ID:
		standings, err = k.answer(ctx, q, ids)
	default:
		standings, err = k.call(ctx, leader, q, ids)
	}
	if err == nil {
		return standings, true
	}
	_ = wake.Sleep(ctx, askAgain) // the end of the reign only cuts the pause short
	return nil, false
}

func (k *Keeper) call(ctx context.Context, leader consensus.ID, q question, ids []int64) ([]standing, error) {
	request := append(make([]byte, 0, 1+len(ids)*numberSize), byte(q))
	for _, id := range ids {
		request = appendNumber(request, id)
	}
	reply, err := k.cfg.Transport.Call(ctx, leader, request)
	if err != nil {
		return nil, err
	}
	if len(reply) != len(ids)*standingSize {
		return nil, errMalformed
	}
	standings := make([]standing, len(ids))
	for i := range standings {
		at := reply[i*standingSize:]
		standings[i] = standing{granted: number(at), left: number(at[numberSize:])}
	}
	return standings, nil
}

// serve answers another member's call.
func (k *Keeper) serve(ctx context.Context, _ consensus.ID, request []byte) ([]byte, error) {
	if len(request)%numberSize != 1 {
		return nil, errMalformed
	}
	q := question(request[0])
	if q != askRenewal && q != askTimeLeft {
		return nil, errMalformed
	}
	ids := make([]int64, len(request)/numberSize)
	for i := range ids {
		ids[i] = number(request[1+i*numberSize:])
	}

	ctx, cancel := context.WithTimeout(ctx, k.cfg.RequestTimeout)
	defer cancel()
	ctx, release := k.duringReign(ctx)
	defer release()
	standings, err := k.answer(ctx, q, ids)
	if err != nil {
		return nil, err
	}
	reply := make([]byte, 0, len(standings)*standingSize)
	for _, s := range standings {
		reply = appendNumber(appendNumber(reply, s.granted), s.left)
	}
	return reply, nil
}

func appendNumber(b []byte, n int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(n)) }

func number(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }
