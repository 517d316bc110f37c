package member

import (
	"context"
	"net/http"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/front/forward"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

var (
	errEtcdDecides = status.Error(codes.FailedPrecondition,
		"rung: etcd decides, and Rung's version can be steered only once it has been replaced; see `rungctl status`")
	errNoEtcd = status.Error(codes.Unavailable, "rung: this node's etcd is not running, or is still starting; see its log, or ask another node")
	errNoCopy = status.Error(codes.FailedPrecondition,
		"rung: this node has no copy of etcd yet, which is made once every member runs under Rung; `rungctl status` gives the next step")
	errMembersFixed = status.Error(codes.FailedPrecondition,
		"rung: the members cannot be changed while Rung decides and etcd trails it; first run `rungctl move finalize` or `rungctl move back`")
)

// startPassingFront opens the ports of a replacement.
func startPassingFront(draining context.Context, p *replacement, endStreams context.CancelFunc) (*front, error) {
	env := p.env
	f := &front{draining: draining, endStreams: endStreams}
	f.services.newServer = func() *grpc.Server {
		return p.calls.NewServer(append(slices.Clip(env.tracing), clientport.CountingCredentials(env.metrics.ClientTraffic()))...)
	}
	if env.tracing == nil {
		f.services.forGateway = p.calls.Direct(env.metrics.ClientTraffic())
	}
	routes := http.NewServeMux()
	routes.Handle("/", p.unlessStarting(p.calls.HTTP()))
	return f, f.listen(env, routes, p.unlessStarting(p.calls.Monitoring()))
}

// unlessStarting keeps the probes from an etcd that does not decide.
func (p *replacement) unlessStarting(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.copy.Load() == nil && !p.node.Passes() {
			http.Error(w, "rung: the member is starting or stopping", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// refuseMemberChanges keeps Rung's members the same as etcd's, for as long as there is a way back.
func refuseMemberChanges(moves *move.Store) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		switch request.(type) {
		case *pb.MemberAddRequest, *pb.MemberRemoveRequest, *pb.MemberUpdateRequest, *pb.MemberPromoteRequest:
			if moves.Current().Phase.Active() {
				return nil, errMembersFixed
			}
		}
		return handler(ctx, request)
	}
}

// byEtcdOrCopy lets the copy's users decide who sees the status when etcd cannot: it is down,
// or it has no quorum for a login, so that the password has come with the call.
func byEtcdOrCopy(r *replica, byEtcd, byCopy func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := byEtcd(ctx)
		undecided := status.Code(err) == codes.Unavailable || err != nil && len(metadata.ValueFromIncomingContext(ctx, admin.UserKey)) > 0
		if undecided && r.state.Move.Current().Whole {
			return byCopy(ctx)
		}
		return err
	}
}

// passingAdmin is the [admin.Service] of a node that passes calls through.
type passingAdmin struct{ *replacement }

func (a passingAdmin) Status(ctx context.Context) (*admin.Status, error) {
	if c := a.copy.Load(); c != nil {
		return c.admin.Status(ctx)
	}
	if err := a.calls.RequireUser(ctx); status.Code(err) == codes.Unavailable {
		return nil, errNoEtcd
	} else if err != nil {
		return nil, err
	}
	s := new(admin.Status)
	a.node.Describe(ctx, s)
	forward.HideProblems(ctx, s.Move, a.calls.RequireRoot)
	return s, nil
}

// settledCopy gives a copy that is starting, or has yet to stand down, the time to do so.
func (a passingAdmin) settledCopy(ctx context.Context) *etcdCopy {
	const pause = 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, a.env.requestTimeout())
	defer cancel()
	for {
		c := a.copy.Load()
		unsettled := c == nil && a.node.Founded() || c != nil && c.replica.state.Move.Current().Phase.TakenOver() && a.node.Passes()
		if !unsettled || wake.Sleep(ctx, pause) != nil {
			return c
		}
	}
}

func (a passingAdmin) Move(ctx context.Context, request admin.MoveRequest) (*admin.MoveReport, error) {
	if err := a.calls.RequireRoot(ctx); err != nil {
		return nil, err
	}
	c := a.settledCopy(ctx)
	if s := a.node.Swapping(ctx, c != nil); s != nil {
		if request.Step == admin.MoveBack {
			return &admin.MoveReport{Done: true, Notes: []string{"There is nothing to do: etcd decides."}}, nil
		}
		return &admin.MoveReport{Blockers: []string{"not every node has a copy of etcd. " + s.NextStep}}, nil
	}
	return c.admin.Move(ctx, request)
}

func (a passingAdmin) Missing(ctx context.Context, from admin.MissingPosition) (*admin.MissingPage, error) {
	if c := a.settledCopy(ctx); c != nil {
		return c.admin.Missing(ctx, from)
	}
	return nil, errNoCopy
}

func (a passingAdmin) KeysAt(ctx context.Context, request admin.KeysRequest) (*admin.KeysPage, error) {
	if c := a.settledCopy(ctx); c != nil {
		return c.admin.KeysAt(ctx, request)
	}
	return nil, errNoCopy
}

func (passingAdmin) Hold(context.Context) error            { return errEtcdDecides }
func (passingAdmin) Finalize(context.Context) error        { return errEtcdDecides }
func (passingAdmin) CancelDowngrade(context.Context) error { return errEtcdDecides }

func (passingAdmin) Preflight(context.Context, string) (*downgrade.Verdict, error) {
	return nil, errEtcdDecides
}

func (passingAdmin) Downgrade(context.Context, admin.DowngradeRequest) (*downgrade.Verdict, error) {
	return nil, errEtcdDecides
}
