// Package sourcetest is a source for the unit tests of a move. It serves etcd's API from
// Rung's own state machine, and a test can make it late, restore it or take it away.
//
// Its connections are in memory, so that a test in a [synctest] bubble can let minutes
// pass at once, and no deadline depends on the machine's load.
package sourcetest

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// The ID and the limits with which a source starts.
const (
	ClusterID       = 0x50c
	MaxTxnOps       = 8
	MaxRequestBytes = 64 << 10
)

var errLost = status.Error(codes.Unavailable, "the answer was lost")

// Source is a cluster whose members share one state. The first is its leader.
type Source struct {
	Members []*Member

	t  testing.TB
	mu sync.Mutex
	// node is replaced by a restore, and its log begins after the index restored.
	node      *Node
	restored  uint64
	clusterID uint64
	calls     map[string]int
	// faults holds what happens to the next call of a method.
	faults map[string]func(serve func() error) error
}

// New starts a member for each version.
func New(t testing.TB, versions ...string) *Source {
	s := &Source{t: t, node: NewNode(t), clusterID: ClusterID, calls: map[string]int{}, faults: map[string]func(func() error) error{}}
	for i, version := range versions {
		m := &Member{source: s, id: uint64(i + 1), host: fmt.Sprintf("member-%d.invalid:2379", i+1), Version: version}
		s.Members = append(s.Members, m)
	}
	s.Start()
	t.Cleanup(s.Stop)
	return s
}

// Node returns the source's state.
func (s *Source) Node() *Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.node
}

// Start starts the members that are stopped.
func (s *Source) Start() {
	for _, m := range s.Members {
		m.Start()
	}
}

// Stop stops every member.
func (s *Source) Stop() {
	for _, m := range s.Members {
		m.Stop()
	}
}

// Backup is an earlier state of a source.
type Backup []*recordpb.Command

// Backup returns the present state.
func (s *Source) Backup() Backup {
	n := s.Node()
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.applied)
}

// Restore restarts every member from a backup, with a new log.
func (s *Source) Restore(b Backup, clusterID uint64) {
	s.Stop()
	n := NewNode(s.t)
	for _, c := range b {
		_, err := n.Propose(s.t.Context(), c)
		statetest.Check(s.t, err)
	}
	s.mu.Lock()
	s.node, s.restored, s.clusterID = n, uint64(len(b)), clusterID
	s.mu.Unlock()
	s.Start()
}

// Do applies requests of etcd's API in the name of root, as a client of the source would.
func (s *Source) Do(requests ...proto.Message) {
	s.t.Helper()
	s.Node().Do(requests...)
}

// EnableAuth adds root, whose password is "secret", and turns auth on.
func (s *Source) EnableAuth() {
	s.t.Helper()
	s.Do(&pb.AuthUserAddRequest{Name: auth.Root, Password: RootPassword}, &pb.AuthRoleAddRequest{Name: auth.Root},
		&pb.AuthUserGrantRoleRequest{User: auth.Root, Role: auth.Root}, new(pb.AuthEnableRequest))
}

// RootPassword is the one that [Source.EnableAuth] sets.
const RootPassword = "secret"

// Hash returns a password's hash as etcd's API takes it.
func Hash(password string) string {
	hash, _ := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost) // the passwords are short
	return base64.StdEncoding.EncodeToString(hash)
}

func (s *Source) index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 1 + uint64(s.node.Entries()) - s.restored
}

// Calls counts the calls of a method, such as "Txn", that have arrived.
func (s *Source) Calls(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[method]
}

// OnNext has fault handle the next call of a method.
func (s *Source) OnNext(method string, fault func(serve func() error) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[method] = fault
}

// LoseAnswer lets the next call of a method take effect, and fail.
func (s *Source) LoseAnswer(method string) {
	s.OnNext(method, func(serve func() error) error {
		_ = serve() // this is what is lost
		return errLost
	})
}

// Delay fails the next call of a method, and returns a function that lets it take
// effect after all.
func (s *Source) Delay(method string) (arrive func()) {
	late := make(chan func() error, 1)
	s.OnNext(method, func(serve func() error) error {
		late <- serve
		return errLost
	})
	return func() { _ = (<-late)() } // nobody waits for the answer
}

func (s *Source) call(method string, serve func() error) error {
	s.mu.Lock()
	s.calls[method]++
	fault := s.faults[method]
	delete(s.faults, method)
	s.mu.Unlock()
	if fault != nil {
		return fault(serve)
	}
	return serve()
}

// Run calls run in the background. The function that it returns waits for the end.
// Otherwise run is cancelled at the end of the test.
func Run(t testing.TB, run func(context.Context) error) (wait func() error) {
	ended := make(chan error, 1)
	go func() { ended <- run(t.Context()) }()
	result := sync.OnceValue(func() error { return <-ended })
	t.Cleanup(func() { _ = result() }) // a test that cares has asked
	return func() error {
		t.Helper()
		Await(t, "the end of the background work", func() bool { return len(ended) > 0 })
		return result()
	}
}
