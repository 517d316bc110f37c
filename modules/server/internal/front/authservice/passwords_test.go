package authservice

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func TestACrowdOfLoginsLeavesAProcessorFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, finished := newPasswords(0), make(chan struct{})
		impatient, leave := context.WithCancel(t.Context())
		var started atomic.Int64
		for range maxPendingPasswords {
			go func() { _ = p.inTurn(impatient, func() { started.Add(1); <-finished }) }()
		}
		synctest.Wait()
		if _, err := p.match(t.Context(), nil, ""); !errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) {
			t.Errorf("one login too many got %v", err)
		}
		leave()
		synctest.Wait()
		close(finished)
		synctest.Wait()
		if want := int64(max(runtime.GOMAXPROCS(0)-1, 1)); started.Load() != want || p.pending.Used() != 0 {
			t.Errorf("bcrypt ran %d times, want %d; %d calls are left", started.Load(), want, p.pending.Used())
		}
	})
}
