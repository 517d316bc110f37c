package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// Ledger is a client that stays on one member, whatever happens to it, and logs in again after
// each failure. Unlike the load it may be refused for long, and its writes may be on either side
// of a move.
//
// It does what the load does not, and a move could lose: it writes several keys in one
// revision, and grants and revokes leases that have no keys.
type Ledger struct {
	prefix string
	pace   time.Duration
	stop   func()

	// Only the ledger's goroutine uses these, until it is stopped.
	conn           *grpc.ClientConn
	user, password string
	token          string
	keys           []string
	// granted are the leases that must exist, and revoked those that must not.
	granted, revoked []int64

	mu              sync.Mutex
	writes, refused int
	// turn counts the calls of ShutOut and letIn, and so is odd while no request may succeed.
	turn   int
	served []string
}

const (
	ledgerTimeout = 10 * time.Second
	ledgerTTL     = 3600
	// ledgerLeases is how many leases a ledger keeps.
	ledgerLeases = 3
)

// dialPlain connects to a member that has no TLS, with a client that never logs in or repeats a call.
func dialPlain(m *cluster.Member) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+strings.TrimPrefix(m.ClientURL(), "http://"), append(m.ClientConfig().DialOptions,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))...)
}

// StartLedger starts a ledger that makes a round of requests at each pace. The caller must Stop it.
func StartLedger(on *cluster.Member, prefix string, pace time.Duration) (*Ledger, error) {
	conn, err := dialPlain(on)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	config := on.ClientConfig()
	l := &Ledger{prefix: prefix, pace: pace, conn: conn, user: config.Username, password: config.Password}
	l.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		_ = conn.Close() // nothing is in flight
	})
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			l.round(ctx, n)
			sleep(ctx, pace)
		}
	})
	return l, nil
}

// Stop ends the ledger's requests.
func (l *Ledger) Stop() { l.stop() }

func (l *Ledger) round(ctx context.Context, n int) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if !l.write(ctx, n) && l.user != "" {
		// etcd can wait for ever on a token from before a restore.
		l.token = ""
		if reply, err := pb.NewAuthClient(l.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: l.user, Password: l.password}); err == nil {
			l.token = reply.Token
		}
	}
	switch kv := pb.NewKVClient(l.conn); n % 4 {
	case 0:
		l.try(ctx, "a read", func(ctx context.Context) error {
			_, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte(l.prefix)})
			return err
		})
	case 2:
		l.try(ctx, "a delete", func(ctx context.Context) error {
			_, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(l.scratch())})
			return err
		})
	default:
		l.changeLeases(ctx)
	}
}

// scratch is a key outside the prefix, which is written and deleted.
func (l *Ledger) scratch() string { return "scratch/" + l.prefix }

func (l *Ledger) write(ctx context.Context, n int) bool {
	key, txn := fmt.Sprintf("%s%06d", l.prefix, n), new(pb.TxnRequest)
	for _, key := range []string{l.scratch(), key} {
		txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}})
	}
	written := l.try(ctx, "the put of "+key, func(ctx context.Context) error {
		_, err := pb.NewKVClient(l.conn).Txn(ctx, txn)
		return err
	})
	if written {
		l.keys = append(l.keys, key)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.writes++
	}
	return written
}

func (l *Ledger) changeLeases(ctx context.Context) {
	leases := pb.NewLeaseClient(l.conn)
	granted := l.try(ctx, "a grant", func(ctx context.Context) error {
		reply, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: ledgerTTL})
		if err == nil {
			l.granted = append(l.granted, reply.ID)
		}
		return err
	})
	if !granted || len(l.granted) <= ledgerLeases {
		return
	}
	// A revocation that fails may have taken effect, so that lease is in neither list.
	id := l.granted[0]
	l.granted = l.granted[1:]
	l.try(ctx, "a revocation", func(ctx context.Context) error {
		_, err := leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
		if err == nil {
			l.revoked = append(l.revoked, id)
		}
		return err
	})
}

// try makes a request, and notes it if it began and succeeded while the client was shut out.
func (l *Ledger) try(ctx context.Context, what string, request func(context.Context) error) bool {
	if l.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, l.token)
	}
	l.mu.Lock()
	began := l.turn
	l.mu.Unlock()
	err := request(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.refused++
	} else if l.turn == began && began%2 == 1 {
		l.served = append(l.served, what)
	}
	return err == nil
}

// ShutOut says that no request may succeed from now on.
func (l *Ledger) ShutOut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turn += 1 - l.turn%2
}

// letIn says that requests may succeed again, and fails if one has.
func (l *Ledger) letIn() error {
	l.mu.Lock()
	l.turn += l.turn % 2
	l.mu.Unlock()
	return l.checkNotServed()
}

// excuse is letIn for a ledger that turns out to have been rightly served.
func (l *Ledger) excuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turn, l.served = l.turn+l.turn%2, nil
}

func (l *Ledger) checkNotServed() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.served) > 0 {
		return fmt.Errorf("a client was served by the side that does not decide: %s", l.served[0])
	}
	return nil
}

func (l *Ledger) counts() (writes, refused int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writes, l.refused
}

// AwaitWrites waits until two more writes have been acknowledged, so that one has begun after the call.
func (l *Ledger) AwaitWrites(ctx context.Context) error {
	before, _ := l.counts()
	for ; ctx.Err() == nil; sleep(ctx, l.pace) {
		if writes, _ := l.counts(); writes >= before+2 {
			return nil
		}
	}
	return fmt.Errorf("a client is refused by the side that decides: %q: %w", l.prefix, context.Cause(ctx))
}

// awaitRefusals waits until a ledger that is shut out has tried each kind of request.
func (l *Ledger) awaitRefusals(ctx context.Context) error {
	_, before := l.counts()
	for ; ctx.Err() == nil; sleep(ctx, l.pace) {
		if _, refused := l.counts(); refused >= before+8 || l.checkNotServed() != nil {
			return l.checkNotServed()
		}
	}
	return fmt.Errorf("a client gets no answer from the side that does not decide: %q: %w", l.prefix, context.Cause(ctx))
}

func (l *Ledger) keysOn(ctx context.Context, client *clientv3.Client) (map[string]bool, error) {
	reply, err := client.Get(ctx, l.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	keys := map[string]bool{}
	for _, kv := range reply.Kvs {
		keys[string(kv.Key)] = true
	}
	return keys, nil
}

func (l *Ledger) checkKeys(found map[string]bool) error {
	if lost := slices.DeleteFunc(slices.Clone(l.keys), func(key string) bool { return found[key] }); len(lost) > 0 {
		return fmt.Errorf("acknowledged writes are lost: %d, from %q on", len(lost), lost[0])
	}
	return nil
}

// checkKept stops the ledger, and checks that a cluster has all that was acknowledged.
func (l *Ledger) checkKept(ctx context.Context, c *cluster.Cluster) error {
	l.Stop()
	var keys map[string]bool
	var leases *clientv3.LeaseLeasesResponse
	// A member lists the leases that it has, so the read before that must go to the same one.
	err := c.Await(ctx, "the keys and leases", func(ctx context.Context) error {
		client, err := c.Members()[0].Client(ctx)
		if err != nil {
			return err
		}
		if keys, err = l.keysOn(ctx, client); err == nil {
			leases, err = client.Leases(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	exists := func(id int64) bool {
		return slices.Contains(leases.Leases, clientv3.LeaseStatus{ID: clientv3.LeaseID(id)})
	}
	lost, revived := slices.DeleteFunc(slices.Clone(l.granted), exists), slices.DeleteFunc(slices.Clone(l.revoked), func(id int64) bool { return !exists(id) })
	if len(lost)+len(revived) > 0 {
		err = fmt.Errorf("the leases differ from those granted: %d are lost and %d are back: %x, %x", len(lost), len(revived), lost, revived)
	}
	return errors.Join(l.checkNotServed(), l.checkKeys(keys), err)
}

// CheckAccountedFor stops a ledger of an abandoned Rung. Each of its acknowledged writes must be
// either on the source or given as missing.
func (l *Ledger) CheckAccountedFor(ctx context.Context, source, rung *clientv3.Client) error {
	l.Stop()
	found, err := l.keysOn(ctx, source)
	for next := new(admin.MissingPosition); err == nil && next != nil; {
		page, err := admin.NewClient(rung.ActiveConnection()).Missing(ctx, *next)
		if err != nil {
			return err
		}
		for _, change := range page.Changes {
			key := string(change.Key)
			if found[key] {
				return fmt.Errorf("a write is given as missing, and is on the source: %q", key)
			}
			found[key] = strings.HasPrefix(key, l.prefix)
		}
		next = page.Next
	}
	if err != nil {
		return err
	}
	return errors.Join(l.checkNotServed(), l.checkKeys(found))
}
