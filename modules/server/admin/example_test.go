package admin_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// migrating stands in for a member of a cluster that is going down to 3.5.
type migrating struct{ admin.Service }

func (migrating) Status(context.Context) (*admin.Status, error) {
	return &admin.Status{ClusterVersion: version.MustParse("3.5"), Phase: version.Migrating, Members: []admin.Member{
		{ID: 0xa1, Name: "a", Settled: true},
		{ID: 0xb2, Name: "b", Migration: &admin.Migration{Percent: 40}},
	}}, nil
}

// A program asks which members must finish before it replaces any binary.
func ExampleClient_Status() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	member := grpc.NewServer()
	admin.Register(member, migrating{})
	go func() { _ = member.Serve(listener) }()
	defer member.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = conn.Close() }()
	status, err := admin.NewClient(conn).Status(context.Background())
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(status.Phase, "to", status.ClusterVersion)
	for _, m := range status.Unsettled() {
		fmt.Printf("%s (%s) is at %d%%\n", m.Name, m.ID, m.Migration.Percent)
	}
	// Output:
	// migrating to 3.5.0
	// b (b2) is at 40%
}
