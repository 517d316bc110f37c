package auth

import (
	"errors"
	"math/rand/v2"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

func TestKeySetAgreesWithListingTheKeys(t *testing.T) {
	// Every key that a range can start or end at is here, and one beyond.
	keys := []string{"a", "a\x00", "a\x00\x00", "b", "b\x00", "b\x00\x00", "c", "c\x00", "c\x00\x00", "z"}
	bounds := []string{"a", "a\x00", "b", "b\x00", "c", "c\x00"}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() (key, end string) {
		i := random.IntN(len(bounds))
		ends := append([]string{"", "\x00"}, bounds[i+1:]...)
		return bounds[i], ends[random.IntN(len(ends))]
	}
	within := func(k, key, end string) bool { return k == key || k > key && (end == "\x00" || k < end) }

	for range 5000 {
		var spans []span
		granted := map[string]bool{}
		for range random.IntN(5) {
			key, end := pick()
			spans = append(spans, spanOf([]byte(key), []byte(end)))
			for _, k := range keys {
				granted[k] = granted[k] || within(k, key, end)
			}
		}
		key, end := pick()
		want := true
		for _, k := range keys {
			want = want && (granted[k] || !within(k, key, end))
		}
		if got := newKeySet(spans).covers([]byte(key), []byte(end)); got != want {
			t.Fatalf("%q covers [%q, %q) = %v", spans, key, end, got)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	wantErr(t, err, nil)
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func permission(kind authpb.Permission_Type, key, end string) *authpb.Permission {
	return &authpb.Permission{PermType: kind, Key: []byte(key), RangeEnd: []byte(end)}
}

// populate enables auth with root and alice, who has the given permissions.
func populate(t *testing.T, perms ...*authpb.Permission) *Store {
	b, err := backendtest.New().Batch()
	must(t, err)
	defer b.Discard()
	must(t, Import(b, State{
		Enabled: true, Revision: 2,
		Users: []*authpb.User{{Name: []byte(Root), Roles: []string{Root}}, {Name: []byte("alice"), Roles: []string{"app"}}},
		Roles: []*authpb.Role{{Name: []byte("app"), KeyPermission: perms}},
	}))
	state := published.New()
	store := NewStore(state)
	must(t, store.Writer().Load(b))
	state.Publish()
	return store
}

func TestAuthorize(t *testing.T) {
	store := populate(t, permission(authpb.Permission_READWRITE, "a", "c"), permission(authpb.Permission_READ, "r", ""), permission(authpb.Permission_WRITE, "w", ""))
	const ownLease, readOnlyLease = 1, 2
	keys := func(id int64, visit func([]byte) bool) error {
		if id == ownLease && visit([]byte("a")) || id == readOnlyLease && visit([]byte("r")) {
			visit([]byte("b"))
		}
		return nil
	}
	put := func(req *pb.PutRequest) *recordpb.Command {
		return &recordpb.Command{Op: &recordpb.Command_Put{Put: req}}
	}
	remove := func(key, end string, prev bool) *recordpb.Command {
		req := &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end), PrevKv: prev}
		return &recordpb.Command{Op: &recordpb.Command_DeleteRange{DeleteRange: req}}
	}
	revoke := func(id int64) *recordpb.Command {
		op := &recordpb.LeaseCommand_Revoke{Revoke: &recordpb.LeaseRevoke{Id: id}}
		return &recordpb.Command{Op: &recordpb.Command_Lease{Lease: &recordpb.LeaseCommand{Op: op}}}
	}
	nested := func(compared, written string) *recordpb.Command {
		inner := &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: []byte(compared)}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(written)}}}},
		}
		outer := &pb.TxnRequest{Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: inner}}}}
		return &recordpb.Command{Op: &recordpb.Command_Txn{Txn: outer}}
	}

	denied := rpctypes.ErrGRPCPermissionDenied
	for cmd, forAlice := range map[*recordpb.Command]error{
		put(&pb.PutRequest{Key: []byte("w")}):                       nil,
		put(&pb.PutRequest{Key: []byte("r")}):                       denied,
		put(&pb.PutRequest{Key: []byte("c")}):                       denied,
		put(&pb.PutRequest{Key: []byte("w"), PrevKv: true}):         denied,
		put(&pb.PutRequest{Key: []byte("b"), Lease: ownLease}):      nil,
		put(&pb.PutRequest{Key: []byte("b"), Lease: readOnlyLease}): denied,
		remove("a", "c", true):                                      nil,
		remove("a", "\x00", false):                                  denied,
		remove("w", "", true):                                       denied,
		revoke(ownLease):                                            nil,
		revoke(readOnlyLease):                                       denied,
		nested("r", "w"):                                            nil,
		nested("w", "w"):                                            denied,
		nested("r", "r"):                                            denied,
	} {
		for caller, want := range map[*recordpb.Caller]error{
			{User: "alice"}:             forAlice,
			{User: "root"}:              nil,
			{User: "stranger"}:          denied,
			{User: "root", Revision: 1}: rpctypes.ErrGRPCInvalidAuthToken,
			nil:                         rpctypes.ErrGRPCUserEmpty,
		} {
			cmd.Caller = caller
			if got := store.Authorize(cmd, keys); !errors.Is(got, want) {
				t.Errorf("%v: got %v, want %v", cmd, got, want)
			}
			must(t, NewStore(published.New()).Authorize(cmd, nil))
		}
	}

	alice := &recordpb.Caller{User: "alice"}
	must(t, store.CheckLeaseRead(alice, readOnlyLease, keys))
	wantErr(t, store.CheckLeaseWrite(alice, readOnlyLease, keys), denied)
	wantErr(t, store.CheckRoot(&recordpb.Caller{User: "stranger"}), rpctypes.ErrGRPCUserNotFound)
}
