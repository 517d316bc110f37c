package scenarios

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/admin"
)

// moveVersionSpecs cover a source with a member that is too old. A 3.4 member crashes on
// the entry of an AuthStatus call, whichever member was asked.
func (s *suite) moveVersionSpecs() {
	for _, old := range []string{"3.4.37", "3.5.17"} {
		s.spec("does not follow a source with a member on etcd "+old+", nor ask it for its auth status", tags(Move, when(old == "3.4.37", Quick)), func(f *fixture) {
			source := new(mockSource)
			source.serve("3.5.36")
			source.serve(old)
			m := &moving{fixture: f}
			m.target = f.setup.create(s.newest(), withSize(1), withFlags("--follow="+source.members[0].ClientURLs[0]+","+source.members[1].ClientURLs[0]))
			must(m.target.Members()[0].Start())

			gomega.Expect(m.awaitProblem(old, "3.5.18").Phase).To(gomega.Equal(admin.MoveSeeding))
			expectRefused("a client", anonymousOn(m.target.Members()[0]).tryAll(f.ctx(), 1))
			gomega.Expect(source.authStatusCalls.Load()).To(gomega.BeZero())
		})
	}
}

// mockSource is an empty cluster whose members report any version.
type mockSource struct {
	members         []*pb.Member
	authStatusCalls atomic.Int64
}

// serve adds a member. Nothing may call the source until it has them all.
func (s *mockSource) serve(version string) {
	ginkgo.GinkgoHelper()
	listener, server := got(net.Listen("tcp4", "127.0.0.1:0")), grpc.NewServer()
	member := &mockMember{source: s, id: uint64(len(s.members) + 1), version: version}
	s.members = append(s.members, &pb.Member{ID: member.id, Name: "on " + version, ClientURLs: []string{"http://" + listener.Addr().String()}})
	pb.RegisterKVServer(server, member)
	pb.RegisterAuthServer(server, member)
	pb.RegisterClusterServer(server, member)
	pb.RegisterMaintenanceServer(server, member)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	ginkgo.DeferCleanup(server.Stop)
}

type mockMember struct {
	pb.UnimplementedKVServer
	pb.UnimplementedAuthServer
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	source  *mockSource
	id      uint64
	version string
}

func (m *mockMember) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: 0xe7cd, MemberId: m.id, Revision: 1, RaftTerm: 2}
}

func (m *mockMember) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: m.header(), Version: m.version, Leader: 1, RaftTerm: 2, RaftIndex: 9, RaftAppliedIndex: 9}, nil
}

func (m *mockMember) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return &pb.MemberListResponse{Header: m.header(), Members: m.source.members}, nil
}

func (m *mockMember) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{Header: m.header()}, nil
}

func (m *mockMember) AuthStatus(context.Context, *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	m.source.authStatusCalls.Add(1)
	return &pb.AuthStatusResponse{Header: m.header(), AuthRevision: 1}, nil
}
