package main

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

var older, newer = version.MustParse("3.5"), version.MustParse("3.7")

// script is a cluster of one member that goes through a list of statuses, and
// stays at the last.
type script struct {
	admin.Service
	mu       sync.Mutex
	statuses []*admin.Status
	blockers []downgrade.Blocker
	// already, if set, is both ends of every verdict.
	already version.Version
	refusal error
	// lost is the error of the first call alone.
	lost  error
	calls []string
}

func statusAt(v version.Version, migration *admin.Migration) *admin.Status {
	return &admin.Status{ClusterID: 0xc1, Quorum: true, ClusterVersion: v, Phase: version.Stable, NextStep: "Rest.", Members: []admin.Member{{
		ID: 0xfedcba9876543210, Name: "a", Role: admin.Leader, Reachable: true, Backend: "b", Consensus: "c",
		BinaryVersion: newer, OldestVersion: older, ClusterVersion: v, StorageVersion: v, Migration: migration, Settled: migration == nil,
	}}}
}

func (s *script) call(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, name)
	if s.lost != nil && len(s.calls) == 1 {
		return s.lost
	}
	return s.refusal
}

func (s *script) Status(context.Context) (*admin.Status, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.statuses[0]
	if len(s.statuses) > 1 {
		s.statuses = s.statuses[1:]
	}
	if next == nil {
		return nil, rpctypes.ErrGRPCStopped
	}
	return next, nil
}

func (s *script) Hold(context.Context) error            { return s.call("hold") }
func (s *script) Finalize(context.Context) error        { return s.call("finalize") }
func (s *script) CancelDowngrade(context.Context) error { return s.call("cancel") }

func (s *script) verdict() *downgrade.Verdict {
	survey := downgrade.Survey{Estimate: schema.Estimate{Rewritten: schema.Volume{Rows: 3, Bytes: 2048}}}
	return &downgrade.Verdict{From: cmp.Or(s.already, newer), Target: cmp.Or(s.already, older), Blockers: s.blockers, Members: []downgrade.Finding{{Name: "a", Reachable: true, Survey: survey}}}
}

func (s *script) Preflight(_ context.Context, target string) (*downgrade.Verdict, error) {
	return s.verdict(), s.call("preflight " + target)
}

func (s *script) Downgrade(_ context.Context, r admin.DowngradeRequest) (*downgrade.Verdict, error) {
	return s.verdict(), s.call("downgrade " + r.Target)
}

// run returns the output, followed by the error as main would print it.
func run(t *testing.T, s *script, args string) (out string, failed bool) {
	t.Helper()
	return runWith(t, s, strings.NewReader(""), args)
}

func runWith(t *testing.T, s admin.Service, stdin io.Reader, args string) (out string, failed bool) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	admin.Register(server, s)
	if more, ok := s.(interface{ register(*grpc.Server) }); ok {
		more.register(server)
	}
	var wg sync.WaitGroup
	wg.Go(func() { _ = server.Serve(listener) })
	defer wg.Wait()
	defer server.Stop()

	t.Setenv("ETCDCTL_ENDPOINTS", listener.Addr().String())
	t.Setenv("ETCDCTL_DIAL_TIMEOUT", "30s")
	t.Setenv("ETCDCTL_COMMAND_TIMEOUT", "30s")
	var text strings.Builder
	root := newRoot()
	root.SetIn(stdin)
	root.SetOut(&text)
	root.SetErr(&text)
	root.SetArgs(strings.Fields(os.ExpandEnv(args)))
	if err := root.ExecuteContext(t.Context()); err != nil {
		return text.String() + explain(err), true
	}
	return text.String(), false
}

func TestCommands(t *testing.T) {
	up, down, halfway := statusAt(newer, nil), statusAt(older, nil), statusAt(older, &admin.Migration{Percent: 50})
	through := func(statuses ...*admin.Status) *script { return &script{statuses: statuses} }
	blocked := func() *script {
		return &script{blockers: []downgrade.Blocker{{Cause: downgrade.Unreachable, Message: "member x is unreachable"}}}
	}
	patched := version.MustParse("3.7.100")
	unchanged := &script{statuses: []*admin.Status{statusAt(patched, nil)}, already: patched}
	// Member a is on 3.7.0 and answers, with advice that rungctl must not repeat.
	mixed := statusAt(newer, nil)
	mixed.Reporter, mixed.Members[0].Healthy = mixed.Members[0].ID, true
	mixed.Members = append(mixed.Members, admin.Member{Name: "b", Reachable: true, Healthy: true, Settled: true, BinaryVersion: patched})
	for _, tc := range []struct {
		args   string
		script *script
		fails  bool
		calls  string
		want   []string
	}{
		{"status", through(halfway), false, "", []string{"a fedcba9876543210 leader b c 3.7.0 3.5.0 3.5.0 0 50% no", "Next: Rest."}},
		{"status -w yaml", through(), true, "", []string{"choose one of"}},
		{"hold", through(down), false, "hold", []string{"held at 3.5.0"}},
		{"hold", &script{refusal: rpctypes.ErrGRPCPermissionDenied}, true, "hold", []string{"root role"}},
		{"finalize", through(halfway, up), false, "finalize", []string{"version is 3.7.0"}},
		{"downgrade 3.5 --dry-run", through(), false, "preflight 3.5", []string{"a yes 3 rows, 2.0 KiB nothing"}},
		{"downgrade 3.5", blocked(), true, "downgrade 3.5", []string{"Blocked: member x is unreachable", "nothing was changed"}},
		{"downgrade 3.5 --dry-run --ignore-unreachable", blocked(), false, "preflight 3.5", []string{"Nothing blocks"}},
		{"downgrade 3.5", through(halfway, nil, down), false, "downgrade 3.5", []string{"a (migrating, 50%)", "Every binary can be replaced with 3.5"}},
		{"downgrade 3.5", &script{statuses: []*admin.Status{down}, lost: rpctypes.ErrGRPCStopped}, false, "downgrade 3.5,downgrade 3.5", []string{"can be replaced"}},
		{"downgrade 3.5", through(halfway, up), true, "downgrade 3.5", []string{"was cancelled"}},
		{"downgrade 3.3", &script{statuses: []*admin.Status{up}, refusal: rpctypes.ErrGRPCInvalidDowngradeTargetVersion}, true, "downgrade 3.3", []string{"as far as 3.5.0"}},
		{"downgrade --cancel", through(up), false, "cancel", []string{"No downgrade"}},
		{"downgrade v3", through(), true, "", []string{"written like 3.6"}},
		{"downgrade", through(), true, "", []string{"name one release"}},
		{"downgrade 3.7", unchanged, true, "downgrade 3.7", []string{"3.7 means 3.7.100", "`rungctl downgrade 3.7.0`"}},
		{"status", through(mixed), false, "", []string{"restart a on 3.7.100", "restart b on 3.7.0"}},
		{"rollout --exec true", through(), true, "", []string{"either --to"}},
		{"rollout --to 3.7 --restart --exec true", through(), true, "", []string{"either --to"}},
		{"rollout --to 3.7.4 --exec true", through(), true, "", []string{"not one of the releases", "3.7.0 3.7.100"}},
		{"rollout --restart --soak=-1s --exec true", through(), true, "", []string{"--soak must not be negative"}},
		{"completion bash", through(), false, "", []string{"__start_rungctl"}},
	} {
		out, failed := run(t, tc.script, tc.args)
		if calls := strings.Join(tc.script.calls, ","); failed != tc.fails || calls != tc.calls {
			t.Errorf("%s: failed %t after the calls %q:\n%s", tc.args, failed, calls, out)
		}
		for _, want := range tc.want {
			if !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
				t.Errorf("%s: no %q in:\n%s", tc.args, want, out)
			}
		}
	}
}

func TestStatusAsJSON(t *testing.T) {
	want := statusAt(older, &admin.Migration{Percent: 50})
	out, _ := run(t, &script{statuses: []*admin.Status{want}}, "status -w json")
	var got admin.Status
	if err := json.Unmarshal([]byte(out), &got); err != nil || !reflect.DeepEqual(&got, want) || !strings.Contains(out, `"id": "fedcba9876543210"`) {
		t.Errorf("got %v:\n%s", err, out)
	}
}
