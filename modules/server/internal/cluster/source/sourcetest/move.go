package sourcetest

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

const (
	// Version is a version of etcd that a move has no objection to.
	Version = "3.6.9"
	// Key is the password with which [Move.TakeOver] closes the source.
	Key move.Key = "the key"
	// Timeout bounds each request.
	Timeout = 5 * time.Second
)

// Await waits for a condition, for at most a minute of the bubble's time.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if synctest.Wait(); holds() {
			return
		}
		if time.Since(began) > time.Minute {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// Fails fails the test unless an error has a text in it. No text stands for no error.
func Fails(t testing.TB, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// Connect returns a client that has probed the members in cfg.URLs, or else all. Unless
// cfg gives a password, that is root's.
func (s *Source) Connect(cfg source.Config) *source.Cluster {
	s.t.Helper()
	if cfg.URLs == nil {
		cfg.URLs = URLs(s.Members...)
	}
	if cfg.Key == nil {
		cfg.Key = func() move.Key { return "" }
	}
	if cfg.Password == nil {
		cfg.Password = func() (string, error) { return RootPassword, nil }
	}
	cfg.Timeout, cfg.Dial = Timeout, func(ctx context.Context, _, address string) (net.Conn, error) {
		if i := slices.IndexFunc(s.Members, func(m *Member) bool { return m.host == address }); i >= 0 {
			return s.Members[i].dial(ctx)
		}
		return nil, errors.New("no such host")
	}
	client, err := source.New(cfg)
	statetest.Check(s.t, err)
	Run(s.t, func(ctx context.Context) error { client.Run(ctx); return nil })
	Await(s.t, "the first probes", client.Probed)
	return client
}

// URLs returns those of some members.
func URLs(members ...*Member) (urls []url.URL) {
	for _, m := range members {
		urls = append(urls, url.URL{Scheme: "http", Host: m.host})
	}
	return urls
}

// Move is a cluster of one member, with its connection to a source.
type Move struct {
	Source *Source
	Node   *Node
	Local  *local.Cluster
	Client *source.Cluster
	Seeder *follow.Seeder

	t testing.TB
}

// NewMove returns a cluster that has copied nothing yet, and logs in as root.
func NewMove(s *Source) *Move {
	n := NewNode(s.t)
	c := &local.Cluster{
		ID: n.Dir.Stamp().ClusterID, Self: n.Dir.Stamp().MemberID, Parts: n.Parts, Machine: n.Machine, Proposer: n,
		Barrier:         func(context.Context) error { return nil },
		MaxRequestBytes: MaxRequestBytes, MaxTxnOps: MaxTxnOps, QuotaBytes: 1 << 30,
		Election: time.Second, RequestTimeout: Timeout, Logger: slog.New(slog.DiscardHandler),
	}
	return &Move{
		Source: s, Node: n, Local: c, Client: s.Connect(source.Config{User: auth.Root, Key: c.Key}),
		Seeder: &follow.Seeder{Local: c, Scratch: follow.Scratch{Path: s.t.TempDir()}}, t: s.t,
	}
}

// Follow returns a cluster that has a copy of the source, and does not keep it up.
func Follow(s *Source) *Move {
	s.t.Helper()
	m := NewMove(s)
	statetest.Check(s.t, m.Seed())
	return m
}

// Member waits for a member of the source that answers.
func (m *Move) Member() (member *source.Member) {
	m.t.Helper()
	Await(m.t, "a usable member", func() bool { member = m.Client.Usable(0); return member != nil })
	return member
}

// Seed replaces the copy.
func (m *Move) Seed() error {
	ctx, member := m.t.Context(), m.Member()
	at, err := member.Position(ctx)
	if err != nil {
		return err
	}
	if m.Node.Move.Current().Phase == move.None {
		statetest.Check(m.t, follow.Begin(ctx, m.Local, move.Stamp{}, false))
	}
	return m.Seeder.Seed(ctx, ctx, m.Local.State(), member, at, func() {})
}

// Step commits a command of the move in its present state.
func (m *Move) Step(c *recordpb.MoveCommand) {
	m.t.Helper()
	statetest.Check(m.t, m.Local.Propose(m.t.Context(), m.Local.State().Stamp, c))
}

// TakeOver leads a copy that is up to date to the phase trailing. It leaves it to
// closeSource, which may be nil, to change the source.
func (m *Move) TakeOver(closeSource func()) {
	m.t.Helper()
	m.Step(&recordpb.MoveCommand{Key: string(Key), Op: &recordpb.MoveCommand_Close{Close: true}})
	if closeSource != nil {
		closeSource()
	}
	at, err := m.Member().Position(m.t.Context())
	statetest.Check(m.t, err)
	m.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Closed{Closed: &recordpb.MoveSource{ClusterId: at.ClusterID, Index: at.Index}}})
	m.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_CutOver{CutOver: true}})
	m.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Own{Own: at.Revision}})
}

// Equal waits until both sides have the same history, leases, users and roles.
func (m *Move) Equal() {
	m.t.Helper()
	for began := time.Now(); time.Since(began) < Timeout && !slices.Equal(m.Node.Content(), m.Source.Node().Content()); {
		time.Sleep(100 * time.Millisecond)
	}
	statetest.Equal(m.t, m.Node.Content(), m.Source.Node().Content())
}
