package mover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// stepPause is the wait before a step is asked of the next leader.
const stepPause = 20 * time.Millisecond

// request is a question to another member's agent, in JSON. With no field set, or none
// that its release knows, it asks the leader for the status.
type request struct {
	// MadeAfter asks for the later revisions that the member's forwarded requests made.
	MadeAfter *int64       `json:"made_after,omitempty"`
	InService bool         `json:"in_service,omitempty"`
	Node      nodeRequest  `json:"node,omitempty"`
	Etcd      *etcdRequest `json:"etcd,omitempty"`

	// The others are for the leader.
	Step        *admin.MoveRequest `json:"step,omitempty"`
	Copying     bool               `json:"copying,omitempty"`
	CopyUsers   bool               `json:"copy_users,omitempty"`
	RecordUsers bool               `json:"record_users,omitempty"`
	// Change is a recordpb.Command that changes users or roles.
	Change []byte `json:"change,omitempty"`
	// Proxy asks for a user of the source with these roles.
	Proxy *[]string `json:"proxy,omitempty"`
}

type reply struct {
	Made       []int64            `json:"made,omitempty"`
	InService  bool               `json:"in_service,omitempty"`
	Report     *admin.MoveReport  `json:"report,omitempty"`
	Status     *admin.MoveStatus  `json:"status,omitempty"`
	Copying    *gate.Copying      `json:"copying,omitempty"`
	Proxy      *users.Credentials `json:"proxy,omitempty"`
	EtcdLeader uint64             `json:"etcd_leader,omitempty,string"`

	// Later says that nothing was done. Code and Message are an error for the client.
	Later   bool       `json:"later,omitempty"`
	Code    codes.Code `json:"code,omitempty"`
	Message string     `json:"message,omitempty"`
}

func replyOf(err error) reply {
	if err == nil || errors.Is(err, users.ErrLater) {
		return reply{Later: err != nil}
	}
	return reply{Code: status.Code(err), Message: source.Explain(err)}
}

var errUsersBusy = gate.NotYet("this cluster is busy with the users and roles of the one that it follows")

// Peers calls the agents of this cluster's members.
type Peers struct {
	local      *local.Cluster
	leadership *proposer.Leadership
	transport  consensus.Transport
	answer     func(context.Context, request) (reply, error)
}

func (p *Peers) serve(ctx context.Context, _ consensus.ID, encoded []byte) ([]byte, error) {
	var r request
	if err := json.Unmarshal(encoded, &r); err != nil {
		return nil, err
	}
	answer, err := p.answer(ctx, r)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (p *Peers) call(ctx context.Context, to consensus.ID, r request) (answer reply, err error) {
	if to == p.local.Self {
		return p.answer(ctx, r)
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return reply{}, err
	}
	if encoded, err = p.transport.Call(ctx, to, encoded); err != nil {
		return reply{}, err
	}
	return answer, json.Unmarshal(encoded, &answer)
}

var errNoLeader = errors.New("this cluster has no leader")

// callLeader asks the present leader, for as long as it leads.
func (p *Peers) callLeader(ctx context.Context, r request) (reply, error) {
	now := p.leadership.Current()
	if now.Leader == 0 {
		return reply{}, errNoLeader
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(now.Context, cancel)()
	return p.call(ctx, now.Leader, r)
}

// briefly bounds a question for which a client may be waiting.
func (p *Peers) briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, holdLimit(p.local))
}

// HasLeader implements [gate.Peers].
func (p *Peers) HasLeader() bool { return p.leadership.Current().Leader != 0 }

// Copying implements [gate.Peers].
func (p *Peers) Copying(ctx context.Context) gate.Copying {
	ctx, cancel := p.briefly(ctx)
	defer cancel()
	switch answer, err := p.callLeader(ctx, request{Copying: true}); {
	case err != nil:
		return gate.Copying{}
	case answer.Copying == nil:
		// A leader of 3.7.100 may know only the status.
		works := answer.Status != nil && len(answer.Status.Problems) == 0
		return gate.Copying{SameHistory: works, Mirroring: works}
	default:
		return *answer.Copying
	}
}

// CopyUsers implements [gate.Peers].
func (p *Peers) CopyUsers(ctx context.Context) error {
	_, err := p.callLeader(ctx, request{CopyUsers: true})
	return err
}

// RecordUsers gives the leader a moment to pass this cluster's users and roles to the
// closed source. If the source is out of reach, the leader does so later.
func (p *Peers) RecordUsers(ctx context.Context) {
	ctx, cancel := p.briefly(ctx)
	defer cancel()
	_, _ = p.callLeader(ctx, request{RecordUsers: true})
}

// AnyInService implements [gate.Peers].
func (p *Peers) AnyInService(ctx context.Context) bool {
	var asking sync.WaitGroup
	ctx, cancel := p.briefly(ctx)
	defer func() { cancel(); asking.Wait() }()
	members := move.Forwarders(p.local.Parts.Members.Current())
	answers := make(chan bool, len(members))
	for _, id := range members {
		asking.Go(func() {
			answer, _ := p.call(ctx, id, request{InService: true}) // no answer vouches for nothing
			answers <- answer.InService
		})
	}
	for range members {
		if <-answers {
			return true
		}
	}
	return false
}

// ChangeUsers has the leader make a client's change on the source. Its error is for the
// client, and is a [gate.NotYet] if nothing was done.
func (p *Peers) ChangeUsers(ctx context.Context, c *recordpb.Command) error {
	encoded, err := proto.Marshal(c)
	if err != nil {
		return err
	}
	switch answer, err := p.callLeader(ctx, request{Change: encoded}); {
	case errors.Is(err, errNoLeader) || answer.Later:
		return errUsersBusy
	case err != nil:
		return status.Errorf(codes.Unavailable, "rung: the leader has not answered, and may have made the change (%v)", err)
	default:
		return status.Error(answer.Code, answer.Message)
	}
}

// Proxy returns a user of the source that has the given roles, or a [gate.NotYet].
func (p *Peers) Proxy(ctx context.Context, roles []string) (users.Credentials, error) {
	answer, err := p.callLeader(ctx, request{Proxy: new(append([]string{}, roles...))})
	if err != nil || answer.Later || answer.Proxy == nil {
		return users.Credentials{}, errUsersBusy
	}
	return *answer.Proxy, nil
}

// forwarded implements [preflight.Forwarded].
func (p *Peers) forwarded(ctx context.Context, after int64) (map[int64]bool, error) {
	ctx, cancel := p.briefly(ctx)
	defer cancel()
	made, cluster := map[int64]bool{}, p.local.Parts.Members.Current()
	for _, id := range move.Forwarders(cluster) {
		answer, err := p.call(ctx, id, request{MadeAfter: &after})
		if err != nil {
			member, _ := cluster.Member(id)
			return nil, fmt.Errorf("member %s does not answer, and every member has to promise; start it, or remove it", member)
		}
		for _, revision := range answer.Made {
			made[revision] = true
		}
	}
	return made, nil
}

// Step has the leader take a step. Every step can be repeated, so it asks again when
// the leader changes. Errors are gRPC statuses.
func (p *Peers) Step(ctx context.Context, r admin.MoveRequest) (*admin.MoveReport, error) {
	var failing time.Time
	for {
		// No agent leads a move that was over when its member started.
		if s := p.local.State(); !s.Phase.Active() {
			return concluded(r, s.Phase), nil
		}
		began := time.Now()
		answer, err := p.callLeader(ctx, request{Step: &r})
		if err == nil && answer.Report != nil {
			return answer.Report, nil
		}
		// The timeout starts again after a long call, because a leader was working on the step
		// during that time.
		if failing.IsZero() || time.Since(began) > p.local.Election {
			failing = time.Now()
		}
		if time.Since(failing) > p.local.RequestTimeout || wake.Sleep(ctx, stepPause) != nil {
			return nil, status.Errorf(codes.Unavailable, "rung: no leader of this cluster has finished the step (%v); run it again", err)
		}
	}
}
