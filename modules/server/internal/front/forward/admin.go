package forward

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover"
	"github.com/rungkv/rung/modules/server/internal/front/control"
	"github.com/rungkv/rung/modules/server/internal/front/past"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

// Unclosed is the problem of a member without --follow, in a cluster that owes its source a closing.
const Unclosed = "the source of the move has not been closed, and without --follow this member will not close it if it returns"

// Admin is a member's [admin.Service]. It adds the move to the calls on versions.
type Admin struct {
	*control.Service
	*past.Reader
	// Agent is nil on a member without --follow.
	Agent *mover.Agent
	State machine.Parts
	// RequireRoot refuses a caller without the root role while auth is on.
	// ConfirmRoot does so by a state that is up to date, which needs a quorum.
	RequireRoot, ConfirmRoot func(context.Context) error
	// DescribeNodes is nil unless etcd is replaced in place.
	DescribeNodes func(context.Context, *admin.Status)
}

// Status implements [admin.Service].
func (a Admin) Status(ctx context.Context) (*admin.Status, error) {
	s, err := a.Service.Status(ctx)
	if err == nil && a.Agent != nil {
		s.Move = a.Agent.Status(ctx)
		if a.DescribeNodes != nil {
			a.DescribeNodes(ctx, s)
		}
		HideProblems(ctx, s.Move, a.RequireRoot)
		s.NextStep = s.Advice()
	}
	if err == nil && a.Agent == nil && a.State.Move.Current().OwesClosing() {
		s.Move = &admin.MoveStatus{Phase: admin.MoveFinalized, Revision: a.State.Keys.Revision(), Problems: []string{Unclosed}}
		s.NextStep = s.Advice()
	}
	return s, err
}

// HideProblems keeps their text, which may name a key, from a caller without the root role.
// It does not wait long, since the status must come also without a quorum.
func HideProblems(ctx context.Context, m *admin.MoveStatus, requireRoot func(context.Context) error) {
	const hidden = "only a --user with the root role is shown what it is"
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	isRoot := sync.OnceValue(func() bool { return requireRoot(ctx) == nil })
	if len(m.Problems) > 0 && !isRoot() {
		m.Problems = []string{hidden}
	}
	for i, n := range m.Nodes {
		if n.Problem != "" && !isRoot() {
			m.Nodes[i].Problem = hidden
		}
	}
}

// Move implements [admin.Service].
func (a Admin) Move(ctx context.Context, request admin.MoveRequest) (*admin.MoveReport, error) {
	if err := a.ConfirmRoot(ctx); err != nil {
		return nil, err
	}
	if a.Agent == nil {
		return nil, status.Error(codes.FailedPrecondition,
			"rung: this member follows no cluster; give --endpoints the cluster that was started with --follow, and not its source")
	}
	return a.Agent.Peers.Step(ctx, request)
}
