package authservice

import (
	"context"
	"encoding/base64"
	"runtime"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const (
	// maxPendingPasswords bounds the calls that wait for bcrypt.
	maxPendingPasswords = 8192
	// maxHashBytes bounds a new hash for an existing user, which the quota lets
	// through so that a password can always be changed. A bcrypt hash takes 80.
	maxHashBytes = 1024
)

var errHashTooLong = status.Errorf(codes.InvalidArgument, "rung: the hashed password is longer than %d bytes, so it is no bcrypt hash", maxHashBytes)

// passwords runs bcrypt, which is slow by design. It leaves one processor to the
// rest of the member, so that a crowd of logins cannot hold up heartbeats and apply.
type passwords struct {
	cost    int
	pending *limit.Limit
	running *semaphore.Weighted
}

func newPasswords(cost int) *passwords {
	if cost < bcrypt.MinCost || cost > bcrypt.MaxCost {
		cost = bcrypt.DefaultCost
	}
	return &passwords{
		cost:    cost,
		pending: limit.New("password_checks", maxPendingPasswords),
		running: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)-1, 1))),
	}
}

// inTurn runs work once a processor is free for it, unless the client has left by then.
func (p *passwords) inTurn(ctx context.Context, work func()) error {
	if !p.pending.Take(1) {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	defer p.pending.Release(1)
	if err := p.running.Acquire(ctx, 1); err != nil {
		return status.FromContextError(err).Err()
	}
	defer p.running.Release(1)
	work()
	return nil
}

func (p *passwords) match(ctx context.Context, hash []byte, password string) (matches bool, err error) {
	err = p.inTurn(ctx, func() { matches = bcrypt.CompareHashAndPassword(hash, []byte(password)) == nil })
	return matches, err
}

// hash returns a password's hash in the form of etcd's hashedPassword fields.
func (p *passwords) hash(ctx context.Context, password string) (string, error) {
	var hash []byte
	var invalid error
	if err := p.inTurn(ctx, func() { hash, invalid = bcrypt.GenerateFromPassword([]byte(password), p.cost) }); err != nil {
		return "", err
	}
	if invalid != nil {
		return "", status.Error(codes.Unknown, invalid.Error())
	}
	return base64.StdEncoding.EncodeToString(hash), nil
}
