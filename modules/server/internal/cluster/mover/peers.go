package mover

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// request is a question to another member's agent, in JSON. With no field set it
// asks the leader for the status.
type request struct {
	// Step is for the leader.
	Step *admin.MoveRequest `json:"step,omitempty"`
	// MadeAfter asks for the later revisions that the member's forwarded requests made.
	MadeAfter *int64 `json:"made_after,omitempty"`
}

type reply struct {
	Report *admin.MoveReport `json:"report,omitempty"`
	Status *admin.MoveStatus `json:"status,omitempty"`
	Made   []int64           `json:"made,omitempty"`
}

var errNotLeading = errors.New("the member does not lead")

func (a *Agent) answer(ctx context.Context, r request) (_ reply, err error) {
	switch l := a.leading.Load(); {
	case r.MadeAfter != nil:
		return reply{Made: a.forwarded.after(*r.MadeAfter)}, nil
	case l == nil:
		return reply{}, errNotLeading
	case r.Step != nil:
		report, err := l.takeStep(ctx, *r.Step)
		return reply{Report: report}, err
	default:
		return reply{Status: l.status()}, nil
	}
}

func (a *Agent) serve(ctx context.Context, _ consensus.ID, encoded []byte) ([]byte, error) {
	var r request
	if err := json.Unmarshal(encoded, &r); err != nil {
		return nil, err
	}
	answer, err := a.answer(ctx, r)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (a *Agent) call(ctx context.Context, to consensus.ID, r request) (answer reply, err error) {
	if r.Step == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.holdLimit())
		defer cancel()
	}
	if to == a.cfg.Self {
		return a.answer(ctx, r)
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return reply{}, err
	}
	if encoded, err = a.cfg.Transport.Call(ctx, to, encoded); err != nil {
		return reply{}, err
	}
	return answer, json.Unmarshal(encoded, &answer)
}

// callLeader asks the present leader, for as long as it leads.
func (a *Agent) callLeader(ctx context.Context, r request) (reply, error) {
	now := a.cfg.Leadership.Current()
	if now.Leader == 0 {
		return reply{}, errors.New("this cluster has no leader")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(now.Context, cancel)()
	return a.call(ctx, now.Leader, r)
}

// Step has the leader take a step. Every step can be repeated, so it asks again when
// the leader changes. Errors are gRPC statuses.
func (a *Agent) Step(ctx context.Context, r admin.MoveRequest) (*admin.MoveReport, error) {
	var failing time.Time
	for {
		// No agent leads a move that was over when its member started.
		if s := a.State(); !s.Phase.Active() {
			return concluded(r, s.Phase), nil
		}
		began := time.Now()
		answer, err := a.callLeader(ctx, request{Step: &r})
		if err == nil && answer.Report != nil {
			return answer.Report, nil
		}
		// Only the time without a leader at work counts.
		if failing.IsZero() || time.Since(began) > a.cfg.Election {
			failing = time.Now()
		}
		if time.Since(failing) > a.cfg.RequestTimeout || wake.Sleep(ctx, firstPause) != nil {
			return nil, status.Errorf(codes.Unavailable, "rung: no leader of this cluster has finished the step (%v); run it again", err)
		}
	}
}
