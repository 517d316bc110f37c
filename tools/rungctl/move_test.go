package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/admin/abandon"
)

// mover is a cluster that takes any step. Through etcd's API it is an open source.
type mover struct {
	script
	openSource
	blocker string
	pages   map[admin.MissingPosition]*admin.MissingPage
}

func newMover(move *admin.MoveStatus) *mover {
	status := statusAt(newer, nil)
	status.Move = move
	m := &mover{script: script{statuses: []*admin.Status{status}}}
	m.granted = func() error { return m.call("abandon") }
	return m
}

func (m *mover) Move(_ context.Context, r admin.MoveRequest) (*admin.MoveReport, error) {
	report := &admin.MoveReport{Notes: []string{"It is at revision 7."}}
	if m.blocker != "" {
		report.Blockers = []string{m.blocker}
	}
	if report.Done = !r.DryRun && m.blocker == ""; !r.DryRun {
		return report, m.call(string(r.Step))
	}
	return report, nil
}

func (m *mover) Missing(_ context.Context, from admin.MissingPosition) (*admin.MissingPage, error) {
	return m.pages[from], nil
}

// openSource has no users, alarms or leases. All that abandon does to it is one grant.
type openSource struct {
	pb.UnimplementedAuthServer
	pb.UnimplementedKVServer
	pb.UnimplementedLeaseServer
	granted func() error
}

type noMembers struct{ pb.UnimplementedClusterServer }

type noAlarms struct {
	pb.UnimplementedMaintenanceServer
}

func (s *openSource) register(server *grpc.Server) {
	pb.RegisterAuthServer(server, s)
	pb.RegisterKVServer(server, s)
	pb.RegisterLeaseServer(server, s)
	pb.RegisterClusterServer(server, noMembers{})
	pb.RegisterMaintenanceServer(server, noAlarms{})
}

func (*openSource) AuthStatus(context.Context, *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	return new(pb.AuthStatusResponse), nil
}

func (*openSource) UserList(context.Context, *pb.AuthUserListRequest) (*pb.AuthUserListResponse, error) {
	return new(pb.AuthUserListResponse), nil
}

func (*openSource) RoleList(context.Context, *pb.AuthRoleListRequest) (*pb.AuthRoleListResponse, error) {
	return new(pb.AuthRoleListResponse), nil
}

func (*openSource) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: 7}}, nil
}

func (*openSource) LeaseLeases(context.Context, *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	return new(pb.LeaseLeasesResponse), nil
}

func (s *openSource) LeaseGrant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return new(pb.LeaseGrantResponse), s.granted()
}

func (noMembers) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return new(pb.MemberListResponse), nil
}

func (noAlarms) Alarm(context.Context, *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	return new(pb.AlarmResponse), nil
}

var irreversible = []string{"finalize", "promote", "reseed", "abandon"}

func TestNoStepAsksOffATerminal(t *testing.T) {
	for _, step := range irreversible {
		m := newMover(nil)
		if out, failed := runWith(t, m, strings.NewReader("n\n"), "move "+step); failed || len(m.calls) != 1 || strings.Contains(out, "[y/N]") {
			t.Errorf("%s made the calls %q:\n%s", step, m.calls, out)
		}
	}
}

func TestAbandonRefusesTheClusterThatFollows(t *testing.T) {
	for _, phase := range []admin.MovePhase{admin.MoveFollowing, admin.MoveTrailing, admin.MoveFinalized} {
		m := newMover(&admin.MoveStatus{Phase: phase, Source: []string{"http://etcd:2379"}})
		if out, failed := runWith(t, m, nil, "move abandon --force --yes"); !failed || len(m.calls) > 0 || !strings.Contains(out, "give it the source, http://etcd:2379") {
			t.Errorf("%s: made the calls %q:\n%s", phase, m.calls, out)
		}
	}
}

func TestAbandonAsJSON(t *testing.T) {
	for args, done := range map[string]bool{"--yes": true, "--dry-run": false} {
		m := newMover(nil)
		out, _ := runWith(t, m, nil, "move abandon -w json "+args)
		var report abandon.Report
		if err := json.Unmarshal([]byte(out), &report); err != nil || report.Done != done || report.Revision != 7 || (len(m.calls) > 0) != done {
			t.Errorf("%s: %v after the calls %q:\n%s", args, err, m.calls, out)
		}
	}
}

func TestAbandonPassesOverAMemberThatIsDown(t *testing.T) {
	// It accepts no connection, as a member that hangs.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	m := newMover(nil)
	args := fmt.Sprintf("move abandon --yes --dial-timeout=2s --command-timeout=2s --endpoints=%s,$ETCDCTL_ENDPOINTS", silent.Addr())
	if out, failed := runWith(t, m, nil, args); failed || len(m.calls) != 1 || !strings.Contains(out, silent.Addr().String()+" does not answer") {
		t.Errorf("made the calls %q:\n%s", m.calls, out)
	}
}

func TestMissingPrintsEveryPage(t *testing.T) {
	changes := []admin.MissingChange{
		{Revision: 8, Key: []byte("a b"), Value: []byte("two\nlines\x1b[2J\x9b"), Lease: 0x1f},
		{Revision: 8, Key: []byte("c")},
		{Revision: 9, Key: []byte("\xff"), Deleted: true},
	}
	second, third := admin.MissingPosition{Revision: 8, Skip: 1}, admin.MissingPosition{Revision: 9}
	m := newMover(nil)
	m.pages = map[admin.MissingPosition]*admin.MissingPage{
		{}: {Notes: []string{"A note."}, Changes: changes[:1], Next: &second}, second: {Next: &third}, third: {Changes: changes[1:]},
	}
	want := `A note.
8 put "a b" "two\nlines\x1b[2J\x9b" lease 000000000000001f
8 put "c" ""
9 delete "\xff"
Changes printed: 3.
`
	if out, _ := runWith(t, m, nil, "move missing"); out != want {
		t.Errorf("got:\n%s", out)
	}

	out, _ := runWith(t, m, nil, "move missing -w json")
	var read []admin.MissingChange
	for line := range strings.Lines(out) {
		var change admin.MissingChange
		if json.Unmarshal([]byte(line), &change) == nil {
			read = append(read, change)
		}
	}
	if !reflect.DeepEqual(read, changes) {
		t.Errorf("got:\n%s", out)
	}
}

func TestStatusShowsTheMove(t *testing.T) {
	for want, move := range map[string]admin.MoveStatus{
		"phase abandoned, stopped at revision 9\n":                                   {Phase: admin.MoveAbandoned, Revision: 9},
		"phase awaiting-restore, revision 9, not verified yet\n":                     {Phase: admin.MoveAwaitingRestore, Revision: 9},
		"phase trailing, revision 9, lag 1, verified at revision 5, source closed\n": {Phase: admin.MoveTrailing, Revision: 9, Lag: 1, Verified: 5, Closed: true},
	} {
		if out, _ := runWith(t, newMover(&move), nil, "status"); !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}
