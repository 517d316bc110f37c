package undo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
)

const since = 10

// store is a cluster with one revision in its past, and pages of a few keys.
type store struct {
	pb.KVClient
	mu            sync.Mutex
	past, present map[string]admin.Key
	// existed has the keys that were deleted after since.
	existed          map[string]bool
	ended            int64
	maxOps, maxBytes int
	// around, unless it is nil, decides if and when a transaction is applied.
	around  func(apply func()) error
	written []string
}

func newStore(past, present string) *store {
	s := &store{existed: map[string]bool{}, ended: -1, maxOps: 128, maxBytes: 1 << 20}
	parse := func(text string) map[string]admin.Key {
		keys := map[string]admin.Key{}
		for _, pair := range strings.Fields(text) {
			key, value, _ := strings.Cut(pair, "=")
			value, lease, _ := strings.Cut(value, "@")
			keys[key] = admin.Key{Key: []byte(key), Value: []byte(value), Lease: int64(len(lease)), ModRevision: since}
		}
		return keys
	}
	s.past, s.present = parse(past), parse(present)
	return s
}

// String gives the present in the form that newStore reads, where a lease is a number of letters.
func (s *store) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(s.present)) {
		k := s.present[key]
		pairs = append(pairs, strings.TrimSuffix(fmt.Sprintf("%s=%s@%s", key, k.Value, strings.Repeat("l", int(k.Lease))), "@"))
	}
	return strings.Join(pairs, " ")
}

func (s *store) put(key, value string, lease int64) {
	s.present[key] = admin.Key{Key: []byte(key), Value: []byte(value), Lease: lease, ModRevision: max(s.present[key].ModRevision, since) + 1}
}

func (s *store) delete(key string) {
	delete(s.present, key)
	s.existed[key] = true
}

func (s *store) keysAt(_ context.Context, r admin.KeysRequest) (*admin.KeysPage, error) {
	page, keys := &admin.KeysPage{ClusterID: 1}, s.present
	if r.Revision != 0 {
		keys = s.past
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if key < string(r.From) || r.Until != nil && key >= string(r.Until) {
			continue
		}
		if len(page.Keys) == 5 {
			page.Next = []byte(key)
			break
		}
		k := keys[key]
		k.LeaseEnded, k.ExistedSince = k.Lease == s.ended, s.existed[key] || s.present[key].Key != nil
		page.Keys = append(page.Keys, k)
	}
	return page, nil
}

func (s *store) Range(_ context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k, found := s.present[string(r.Key)]; found {
		return &pb.RangeResponse{Kvs: []*mvccpb.KeyValue{{Value: k.Value, Lease: k.Lease}}}, nil
	}
	return new(pb.RangeResponse), nil
}

func (s *store) Txn(_ context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (response *pb.TxnResponse, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := len(r.Success[0].GetRequestPut().GetValue())
	for _, op := range r.Success {
		if nested := op.GetRequestTxn(); nested != nil {
			put := nested.Success[0].GetRequestPut()
			if size += len(put.GetValue()); put.GetLease() == s.ended {
				return nil, rpctypes.ErrGRPCLeaseNotFound
			}
		}
	}
	switch {
	case len(r.Compare) == 0 && len(r.Success)+1 > s.maxOps:
		return nil, rpctypes.ErrGRPCTooManyOps
	case size > s.maxBytes:
		return nil, rpctypes.ErrGRPCRequestTooLarge
	case s.around == nil:
		return s.apply(r), nil
	}
	around := s.around
	s.around = nil
	err = around(func() { response = s.apply(r) })
	return response, err
}

func (s *store) apply(r *pb.TxnRequest) *pb.TxnResponse {
	response := new(pb.TxnResponse)
	for _, c := range r.Compare {
		if s.present[string(c.Key)].ModRevision != c.GetModRevision() {
			return response
		}
	}
	response.Succeeded = true
	for _, op := range r.Success {
		if put := op.GetRequestPut(); put != nil {
			s.put(string(put.Key), string(put.Value), put.Lease)
			s.written = append(s.written, string(put.Key))
		} else if del := op.GetRequestDeleteRange(); del != nil {
			s.delete(string(del.Key))
		} else {
			response.Responses = append(response.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: s.apply(op.GetRequestTxn())}})
		}
	}
	return response
}

func (s *store) dial(context.Context) (Member, error) {
	return Member{KeysAt: s.keysAt, KV: s, Close: func() {}}, nil
}

// refusing is an endpoint whose every read fails.
func refusing(code codes.Code) func(context.Context) (Member, error) {
	return func(context.Context) (Member, error) {
		return Member{Close: func() {}, KeysAt: func(context.Context, admin.KeysRequest) (*admin.KeysPage, error) {
			return nil, status.Error(code, "no")
		}}, nil
	}
}

func TestRun(t *testing.T) {
	const past, present = "a=1 b=1 c=1 e=1@l f=1", "b=2 c=1 d=2 e=1"
	const undone = "a:create b:change d:delete e:change f:create"
	for name, c := range map[string]struct {
		past, present  string
		arrange        func(*store, *Run)
		want, outcomes string
	}{
		"plain":     {past, present, func(*store, *Run) {}, past, undone},
		"dry run":   {past, present, func(_ *store, r *Run) { r.DryRun = true }, present, undone},
		"one op":    {past, present, func(s *store, _ *Run) { s.maxOps = 1 }, past, undone},
		"few bytes": {"a=1 b=22 c=333 d=1", "", func(s *store, _ *Run) { s.maxBytes = 2 }, "a=1 b=22 d=1", "a:create b:create c:too-large d:create"},
		"pages that end at different keys": {
			"a=1 i=1 j=1 k=1 l=1 m=1 n=1 o=1", "b=1 c=1 d=1 e=1 f=1 g=1 j=1 k=1 l=1 m=1 n=1 z=1", func(*store, *Run) {},
			"a=1 i=1 j=1 k=1 l=1 m=1 n=1 o=1", "a:create b:delete c:delete d:delete e:delete f:delete g:delete i:create o:create z:delete",
		},
		"changed before it is read": {past, present, func(s *store, _ *Run) {
			s.put("b", "3", 0)
			s.delete("c")
			s.put("g", "3", 0)
			s.put("f", "1", 0)
		}, "a=1 b=3 e=1@l f=1 g=3", "a:create b:changed-meanwhile c:changed-meanwhile d:delete e:change g:changed-meanwhile"},
		"changed before it is written": {past, present, func(s *store, _ *Run) {
			s.around = func(apply func()) error {
				s.put("a", "3", 0)
				s.delete("b")
				s.put("d", "3", 0)
				s.put("f", "1", 0)
				apply()
				return nil
			}
		}, "a=3 c=1 d=3 e=1@l f=1", "a:changed-meanwhile b:changed-meanwhile d:changed-meanwhile e:change f:create"},
		"lost request": {past, present, func(s *store, _ *Run) {
			s.around = func(func()) error { return rpctypes.ErrGRPCTimeoutDueToLeaderFail }
		}, past, undone},
		"lost reply, and then a deletion": {past, present, func(s *store, _ *Run) {
			s.around = func(apply func()) error {
				apply()
				s.delete("a")
				return rpctypes.ErrGRPCTimeout
			}
		}, "b=1 c=1 e=1@l f=1", "a:changed-meanwhile b:change d:delete e:change f:create"},
		"ended lease": {"a=1@l b=1@l c=1@ll", "b=2@ll", func(s *store, _ *Run) { s.ended = 1 }, "b=2@ll c=1@ll", "a:lease-ended b:lease-ended c:create"},
		"detached": {"a=1@l b=1@l c=1@l", "b=2@ll c=1", func(s *store, r *Run) {
			s.ended, r.DetachEndedLeases = 1, true
		}, "a=1 b=1 c=1", "a:create b:change"},
		"lease that ends before the write": {"a=1@l b=1", "", func(s *store, _ *Run) {
			s.around = func(func()) error {
				s.ended = 1
				return rpctypes.ErrGRPCLeaseNotFound
			}
		}, "b=1", "a:lease-ended b:create"},
		"other members fail": {past, present, func(s *store, r *Run) {
			r.Cluster.Endpoints = append(r.Cluster.Endpoints[:0], refusing(codes.Unavailable), refusing(codes.OutOfRange), refusing(codes.Unimplemented), refusing(codes.DataLoss), s.dial)
		}, past, undone},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(c.past, c.present)
				r, outcomes := runOn(s)
				c.arrange(s, r)
				if _, err := r.Do(t.Context()); err != nil || s.String() != c.want || strings.Join(*outcomes, " ") != c.outcomes {
					t.Errorf("got %q, %v, %v\nwant %q, %v", s, *outcomes, err, c.want, c.outcomes)
				}
			})
		})
	}
}

func runOn(s *store) (*Run, *[]string) {
	var outcomes []string
	return &Run{
		Plan:     Plan{Revision: 1, Since: since},
		Cluster:  &Cluster{Endpoints: []func(context.Context) (Member, error){s.dial}, Timeout: time.Second},
		Progress: func(Counts, *admin.Preparation) {},
		Report: func(key []byte, o Outcome) error {
			outcomes = append(outcomes, fmt.Sprintf("%s:%s", key, o))
			return nil
		},
	}, &outcomes
}

func TestNamespaceGoesFirst(t *testing.T) {
	s := newStore("/configmaps/n/a=1 /namespaces/n=1 /secrets/n/a=1", "")
	r, _ := runOn(s)
	r.Selection = admin.Selection{Prefix: []byte("/"), Namespace: "n"}
	if _, err := r.Do(t.Context()); err != nil || !slices.Equal(s.written, []string{"/namespaces/n", "/configmaps/n/a", "/secrets/n/a"}) {
		t.Errorf("wrote %v: %v", s.written, err)
	}
}

func TestGivesUp(t *testing.T) {
	for name, c := range map[string]struct {
		reached admin.ID
		codes   []codes.Code
		want    codes.Code
		waits   bool
	}{
		"never reached":         {0, []codes.Code{codes.Unavailable, codes.Unavailable}, codes.Unavailable, false},
		"lost":                  {1, []codes.Code{codes.Unavailable, codes.Unavailable}, codes.Unavailable, true},
		"lost, but a learner":   {1, []codes.Code{codes.FailedPrecondition, codes.Unavailable}, codes.FailedPrecondition, true},
		"no member has the key": {1, []codes.Code{codes.Unimplemented, codes.OutOfRange, codes.Unavailable}, codes.OutOfRange, false},
		"denied":                {1, []codes.Code{codes.PermissionDenied, codes.Unavailable}, codes.PermissionDenied, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster, began := &Cluster{id: c.reached}, time.Now()
			for _, code := range c.codes {
				cluster.Endpoints = append(cluster.Endpoints, refusing(code))
			}
			if _, err := cluster.Locate(t.Context(), admin.KeysRequest{}); status.Code(err) != c.want || time.Since(began) >= patience != c.waits {
				t.Errorf("%s: %v after %v", name, err, time.Since(began))
			}
		})
	}
}

func TestSaved(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	at := time.Now()
	request := admin.KeysRequest{Selection: admin.Selection{Prefix: []byte("\xff/")}, Time: &at}
	saved := SavedFor(1, request)
	if err := saved.Save(Plan{Selection: request.Selection, Revision: 3, Since: 7}); err != nil {
		t.Fatal(err)
	}
	request.Time = new(at.In(time.FixedZone("", 3600)))
	if p, err := SavedFor(1, request).Load(); err != nil || p == nil || p.Revision != 3 || p.Since != 7 || string(p.Prefix) != "\xff/" {
		t.Errorf("got %v, %v", p, err)
	}
	for _, other := range []Saved{SavedFor(2, request), SavedFor(1, admin.KeysRequest{Time: &at}), SavedFor(1, admin.KeysRequest{Selection: request.Selection, Revision: 3})} {
		if p, err := other.Load(); p != nil || err != nil {
			t.Errorf("another undo finds %v, %v", p, err)
		}
	}
	if err := os.WriteFile(saved.path, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := saved.Load(); err == nil {
		t.Error("a damaged file was read")
	}
	if err := errors.Join(saved.Remove(), saved.Remove()); err != nil {
		t.Error(err)
	}
}
