package forward

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// changeUsers has a change to users or roles made by the side that decides.
func (f *Front) changeUsers(ctx context.Context, c *recordpb.Command) (result proto.Message, err error) {
	if name := cmp.Or(c.GetAuth().GetUserAdd().GetName(), c.GetAuth().GetRoleAdd().GetName()); closing.Reserved(name) {
		return nil, status.Errorf(codes.InvalidArgument, "rung: during a move, the name %q is reserved; choose another", name)
	}
	here := func(ctx context.Context, s move.State) (err error) {
		if result, err = f.local.Proposer.Propose(ctx, c); err == nil && s.Closed {
			// A right that was taken away is not to come back if the move is abandoned.
			f.agent.Peers.RecordUsers(ctx)
		}
		return err
	}
	err = f.route(ctx, here, func(ctx context.Context, s move.State) error {
		if !f.local.Closes() {
			return here(ctx, s) // apply words the refusal
		}
		if err := f.agent.Peers.ChangeUsers(ctx, c); err != nil {
			return err
		}
		// If the copy still lacks the change, the gate keeps the next call waiting.
		_ = f.local.Barrier(ctx)
		result = &pb.ResponseHeader{Revision: f.local.Revision()}
		return nil
	})
	return result, err
}

// proxies holds the users of the source that have the roles of this member's clients.
type proxies struct {
	mu sync.Mutex
	// revision is the auth revision at which the leader has named them.
	revision uint64
	byRoles  map[string]users.Credentials
}

// asCaller returns a member on which a command has only its caller's rights, if they
// depend on what the source may change meanwhile. That is so for the revocation of a
// lease, which deletes whatever keys have been attached by then.
func (f *Front) asCaller(ctx context.Context, m *source.Member, c *recordpb.Command) (*source.Member, error) {
	view := f.local.Parts.Auth.View()
	if c.GetLease().GetRevoke() == nil || view.CheckRoot(c.Caller) == nil || !f.local.Closes() {
		return m, nil
	}
	roles := view.User(c.Caller.GetUser()).GetRoles()
	p, name := &f.proxies, fmt.Sprintf("%q", roles)
	p.mu.Lock()
	if p.revision != view.Revision() {
		p.revision, p.byRoles = view.Revision(), map[string]users.Credentials{}
	}
	proxy, known := p.byRoles[name]
	p.mu.Unlock()
	if !known {
		var err error
		if proxy, err = f.agent.Peers.Proxy(ctx, roles); err != nil {
			return nil, err
		}
		p.mu.Lock()
		if p.revision == view.Revision() {
			p.byRoles[name] = proxy
		}
		p.mu.Unlock()
	}
	return m.As(proxy.User, proxy.Password), nil
}
