// Package abandon hands the source of a move back to its clients without Rung, as
// `rungctl move abandon` does. It is apart from package admin because it links in part
// of the server, which a client of that service does not need.
package abandon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
)

const defaultTimeout = 5 * time.Second

// Request asks for the source of a move to be opened.
type Request struct {
	// User and Password, or JWT, have the root role on Rung. They are empty if the
	// connection's certificate has it, or if Rung has auth off.
	User, Password, JWT string
	// Timeout bounds each request. Zero means five seconds.
	Timeout time.Duration
	// DryRun makes the checks only.
	DryRun bool
	// Force opens the source of a move that was finalized.
	Force bool
}

// Report is the result of [Source].
type Report struct {
	admin.MoveReport
	// Revision is the source's. It has been replayed that far at most.
	Revision int64 `json:"revision"`
	// TrailBroken says that the replay had ended earlier, so the source may lack much.
	TrailBroken bool `json:"trail_broken,omitempty"`
	// Failures are what could not be done, although the source is open.
	Failures []string `json:"failures,omitempty"`
}

// Source hands the source of a move back to its clients, whether or not Rung is alive.
// source is a connection to one of its members, and must not log in by itself. After an
// error, Source can be called again.
func Source(ctx context.Context, source grpc.ClientConnInterface, request Request) (*Report, error) {
	request.Timeout = cmp.Or(request.Timeout, defaultTimeout)
	own, err := ownMove(ctx, source, request)
	if err != nil {
		return nil, err
	}
	if own != nil && own.InPlace {
		if own.Phase == admin.MoveFinalized {
			return nil, errors.New("the replacement of etcd is finalized; to go back, restore a backup of Rung with etcdutl, and start etcd on it")
		}
		if slices.ContainsFunc(own.Nodes, func(n admin.Node) bool { return n.Runs == admin.RunsRung && !n.CanSwapBack }) {
			return nil, errors.New("Rung serves these endpoints, so run `rungctl move back`, which loses nothing. " + //nolint:staticcheck // a name
				"Only if that cannot work: stop Rung on every node, delete the file proxy in each data directory, start etcd's binary, and run this again")
		}
		own = nil // the calls pass through to etcd
	}
	conn := closing.Enter(source, closing.Credentials{Login: closing.Login{User: request.User, Password: request.Password}, JWT: request.JWT}, request.Timeout)
	traces, err := closing.Inspect(ctx, conn)
	// A cluster that has followed one may be the source of the next.
	if own != nil && (traces.ClusterID == 0 || traces.ClusterID == traces.SourceID) && (own.Phase != admin.MoveFinalized || len(traces.Fences) == 0) {
		return nil, fmt.Errorf("--endpoints names the Rung cluster that was started with --follow, in the phase %s; give it the source, %s",
			own.Phase, strings.Join(own.Source, ","))
	}
	if err != nil {
		return nil, err
	}
	if request.DryRun || traces.Final && !request.Force {
		return plan(traces, request.Force), nil
	}
	done, err := closing.Abandon(ctx, conn, request.Force)
	switch {
	case errors.Is(err, closing.ErrFinal):
		return plan(done.Traces, false), nil
	case err != nil:
		return nil, fmt.Errorf("the source may be partly open, so run this again: %w", err)
	}
	return result(done), nil
}

// ownMove returns nil unless conn leads to a Rung that was started with --follow. It
// does not log in, since such a cluster may have no quorum, or serve nothing.
func ownMove(ctx context.Context, conn grpc.ClientConnInterface, request Request) (*admin.MoveStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	if request.JWT != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, request.JWT)
	} else if request.User != "" {
		ctx = admin.WithPassword(ctx, request.User, request.Password)
	}
	s, err := admin.NewClient(conn).Status(ctx)
	switch status.Code(err) {
	case codes.OK:
		return s.Move, nil
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return nil, err
	default:
		return nil, nil // it is etcd, or it is closed
	}
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// findings says what the source holds and lacks.
func findings(t closing.Traces) *Report {
	r := &Report{Revision: t.Revision, TrailBroken: t.Broken}
	switch {
	case t.ClusterID != 0:
		r.note("The Rung cluster %x closed the source.", t.ClusterID)
	case t.Begun:
		r.note("The source held the remains of a closing.")
	case len(t.Fences) > 0:
		r.note("The source was fenced, but not closed.")
	default:
		r.note("The source was open already, at revision %d: no move had taken over, or it was handed back or abandoned before.", t.Revision)
	}
	if t.Begun || len(t.Fences) > 0 {
		r.note("It has been replayed through revision %d at most. Writes that Rung acknowledged after that are not on it.", t.Revision)
	}
	if t.Broken || t.Final {
		r.note("WARNING: the trail had already ended, so the source lacks every write since then, and may have some that Rung never had. " +
			"If Rung has a newer backup, restore that instead.")
	}
	for _, alarm := range t.Alarms {
		r.note("WARNING: the %s alarm of member %x is the source's own, and stays. It refuses writes until that is disarmed.", alarm.Alarm, alarm.MemberID)
	}
	return r
}

func plan(t closing.Traces, force bool) *Report {
	r := findings(t)
	switch {
	case !t.Final || force:
		r.note("It would be open, with auth %s. Fences to lift: %d.", onOff(t.AuthOn), len(t.Fences))
	case t.ClusterID != 0:
		r.Blockers = []string{"the move was finalized, so Rung has the only current data and will not stand down; stop it for good, and give --force"}
	default:
		r.Blockers = []string{"the source has a final fence, so the move was finalized or its trail broke; stop Rung for good, and give --force"}
	}
	return r
}

func result(done closing.Abandoned) *Report {
	r := findings(done.Traces)
	r.Done = true
	r.note("The source is open, with auth %s. Fences lifted: %d. Leases renewed: %d.", onOff(done.AuthOn), len(done.Fences), done.Renewed)
	if done.Marked {
		r.note("The lease %x has no keys, and for 30 days keeps a Rung that was promoted from closing the source.", closing.MarkID)
	}
	switch {
	case done.Final:
		r.note("Keep Rung stopped: after finalize it does not stand down.")
	case done.Closed:
		r.note("Rung stands down once it reaches the source. `rungctl move missing`, with Rung in --endpoints, then prints the writes that the source lacks.")
	default:
		r.note("A Rung that still follows goes on, and loses nothing. Stop one that was promoted, that cannot log in to this source, or that took over below cluster version 3.7.200.")
	}
	for _, err := range done.Failures {
		r.Failures = append(r.Failures, err.Error())
	}
	return r
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
