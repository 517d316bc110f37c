package control_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/front/control"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// fixture is a cluster of a, b and c, led by a, whose reachable members are up
// to date and idle.
type fixture struct {
	*membershiptest.Cluster
	service *control.Service
	down    []string
	denied  error
	// unanswered makes commands take effect as they do inside a snapshot.
	unanswered bool
}

func (f *fixture) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	response, err := f.Cluster.Propose(ctx, c)
	if f.unanswered {
		return nil, rpctypes.ErrGRPCTimeoutDueToConnectionLost
	}
	return response, err
}

func setUp(t *testing.T, binary string, changes ...func(*control.Config)) *fixture {
	f := &fixture{Cluster: membershiptest.Running(t, binary, "a", "b", "c")}
	cfg := control.Config{
		Self: f.ID("a"), Catalogue: release.All(), Members: f.Store, Alarms: alarm.NewStore(published.New()), Move: move.NewStore(published.New()),
		Proposer: f, Reports: f, Position: f.Position,
		Barrier:       func(context.Context) error { return nil },
		RequireRoot:   func(context.Context) error { return f.denied },
		AdmitToStatus: func(context.Context) error { return nil },
		AuthEnabled:   func() bool { return false },
		Header:        func() *etcdserverpb.ResponseHeader { return &etcdserverpb.ResponseHeader{} },
	}
	for _, change := range changes {
		change(&cfg)
	}
	f.service = control.New(cfg)
	return f
}

func (f *fixture) Gather(context.Context) map[consensus.ID]peerstatus.Report {
	s, reports := f.Current(), map[consensus.ID]peerstatus.Report{}
	for i, m := range s.Members {
		if m.Started && !slices.Contains(f.down, m.Name) {
			l := version.Local{ID: m.ID, Range: s.Version.Members[i].Range, Storage: s.Version.Cluster, Announced: true}
			reports[m.ID] = peerstatus.Report{Leader: f.ID("a"), Status: upgrade.Status{Progress: s.Version.Progress(l), Range: l.Range, Announced: true}}
		}
	}
	return reports
}

func (f *fixture) Survey(ctx context.Context, _ version.Version, _ peerstatus.Extent) map[consensus.ID]downgrade.Survey {
	surveys := map[consensus.ID]downgrade.Survey{}
	for id := range f.Gather(ctx) {
		surveys[id] = downgrade.Survey{}
	}
	return surveys
}

func TestStatusThroughARoundTrip(t *testing.T) {
	f := setUp(t, "3.4")
	for _, tc := range []struct {
		then       func()
		phase      version.Phase
		safe, next string
	}{
		{func() {}, version.Stable, "abc", "Nothing to do"},
		{func() { f.down = []string{"b"} }, version.Stable, "b", "Start or reconnect b"},
		{func() { f.down = []string{"b", "c"} }, version.Stable, "", "no quorum"},
		{func() { f.down = nil; f.Announce("b", "3.7") }, version.Mixed, "abc", "restart c, a on 3.7.0, one at a time. To roll back, restart b on 3.4"},
		{func() { f.Must(membership.Hold()); f.Announce("a", "3.7"); f.Announce("c", "3.7") }, version.Held, "abc", "`rungctl finalize` to raise"},
		{func() { f.Must(membership.Finalize()) }, version.Raising, "abc", "rising to 3.7"},
		{func() { f.Promise("a", "b", "c"); f.Must(membership.Downgrade(version.MustParse("3.5"))) }, version.Migrating, "abc", "to migrate to 3.5"},
		{func() {
			for _, m := range f.Current().Version.Members {
				f.Must(membership.Migrated(m.ID, m.Migrating, f.ClusterVersion()))
			}
		}, version.Downgrading, "abc", "Restart b, c, a on 3.5"},
	} {
		tc.then()
		s, err := f.service.Status(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var safe string
		for _, m := range s.Members {
			if m.SafeToStop {
				safe += m.Name
			}
		}
		if s.Phase != tc.phase || safe != tc.safe || !strings.Contains(s.NextStep, tc.next) {
			t.Errorf("got %s, safe %q, %q; want %s, safe %q, %q", s.Phase, safe, s.NextStep, tc.phase, tc.safe, tc.next)
		}
	}
}

func TestAStepSeenOnlyInASnapshotSucceeds(t *testing.T) {
	f := setUp(t, "3.7")
	f.unanswered = true
	if _, err := f.service.Downgrade(t.Context(), admin.DowngradeRequest{Target: "3.5"}); err != nil {
		t.Error(err)
	}
	for i, step := range []func(context.Context) error{f.service.CancelDowngrade, f.service.Hold, f.service.Finalize} {
		if err := step(t.Context()); err != nil {
			t.Errorf("step %d: %v", i, err)
		}
	}
}

func TestEtcdDowngrade(t *testing.T) {
	const validate, enable, cancel = etcdserverpb.DowngradeRequest_VALIDATE, etcdserverpb.DowngradeRequest_ENABLE, etcdserverpb.DowngradeRequest_CANCEL
	f := setUp(t, "3.7")
	for _, tc := range []struct {
		action      etcdserverpb.DowngradeRequest_DowngradeAction
		target      string
		down        []string
		want, after string
	}{
		{validate, "v3.6", nil, "etcdserver: wrong downgrade target version format", "3.7"},
		{validate, "3.3", nil, "etcdserver: invalid downgrade target version", "3.7"},
		{enable, "3.7", nil, "etcdserver: invalid downgrade target version", "3.7"},
		{validate, "3.5", []string{"c"}, "member c is unreachable", "3.7"},
		{enable, "3.5", []string{"c"}, "member c is unreachable", "3.7"},
		{validate, "3.4.31", nil, "", "3.7"},
		{cancel, "", nil, "", "3.7"},
		{enable, "3.5", nil, "", "3.5"},
		{enable, "3.5", []string{"c"}, "", "3.5"},
		{validate, "3.4", nil, "etcdserver: cluster has a downgrade job in progress", "3.5"},
		{cancel, "", nil, "", "3.5"},
		{9, "", nil, "unknown downgrade action", "3.5"},
	} {
		f.down = tc.down
		_, err := f.service.EtcdDowngrade(t.Context(), &etcdserverpb.DowngradeRequest{Action: tc.action, Version: tc.target})
		if (err == nil) != (tc.want == "") || !strings.Contains(fmt.Sprint(err), tc.want) || f.ClusterVersion().Series() != tc.after {
			t.Errorf("%+v: got %v, and the version is %s", tc, err, f.ClusterVersion())
		}
	}
}

func TestOnlyMembersWithDataBlockADowngrade(t *testing.T) {
	f := setUp(t, "3.7")
	f.Add(7, "unstarted")
	f.down = []string{"c"}
	verdict, err := f.service.Downgrade(t.Context(), admin.DowngradeRequest{Target: "3.4"})
	if err != nil || len(verdict.Blockers) != 1 || verdict.Blockers[0].Member != f.ID("c") || f.service.DowngradeInfo().Enabled {
		t.Fatalf("got %+v, %v", verdict, err)
	}
	verdict, err = f.service.Downgrade(t.Context(), admin.DowngradeRequest{Target: "3.4", IgnoreUnreachable: true})
	if err != nil || !verdict.Clear() || f.service.DowngradeInfo().TargetVersion != "3.4.0" {
		t.Fatalf("got %+v, %v", verdict, err)
	}
}

func TestASourceThatMayYetBeClosedBlocksADowngrade(t *testing.T) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	promoted := &recordpb.Move{Phase: uint32(move.Finalized), Safeguards: &recordpb.MoveSafeguards{Key: "key"}}
	row, err := proto.Marshal(&recordpb.MoveRow{Row: &recordpb.MoveRow_State{State: promoted}})
	must(err)
	rows, err := backendtest.New().Batch()
	must(err)
	defer rows.Discard()
	must(rows.Put(tables.Move, []byte("m"), row))
	state := published.New()
	moves := move.NewStore(state)
	must(moves.Writer().Load(rows))
	state.Publish()

	for _, follows := range []bool{true, false} {
		f := setUp(t, "3.7.200", func(cfg *control.Config) { cfg.Move, cfg.Follows = moves, follows })
		_, err := f.service.Downgrade(t.Context(), admin.DowngradeRequest{Target: "3.7.100"})
		if (err != nil) != follows || (f.ClusterVersion() == version.MustParse("3.7.200")) != follows {
			t.Errorf("with --follow %t: got %v at %s", follows, err, f.ClusterVersion())
		}
	}
}

func TestEveryCommandNeedsRoot(t *testing.T) {
	f, ctx := setUp(t, "3.7"), t.Context()
	f.denied = rpctypes.ErrGRPCPermissionDenied
	before := f.Current()
	_, preflight := f.service.Preflight(ctx, "3.5")
	_, enable := f.service.Downgrade(ctx, admin.DowngradeRequest{Target: "3.5"})
	_, etcd := f.service.EtcdDowngrade(ctx, &etcdserverpb.DowngradeRequest{Action: etcdserverpb.DowngradeRequest_ENABLE, Version: "3.5"})
	for i, err := range []error{preflight, enable, etcd, f.service.Hold(ctx), f.service.Finalize(ctx), f.service.CancelDowngrade(ctx)} {
		if !errors.Is(err, f.denied) || f.Current() != before {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}

func TestMetricsShowTheStatus(t *testing.T) {
	f := setUp(t, "3.7")
	f.down = []string{"c"}
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(f.service)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	sums := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			sums[family.GetName()] += m.GetGauge().GetValue()
		}
	}
	for name, want := range map[string]float64{
		"rung_cluster_phase": 1, "rung_cluster_held": 0, "rung_member_info": 3, "rung_member_reachable": 2, "rung_member_safe_to_stop": 1,
	} {
		if got, found := sums[name]; !found || got != want {
			t.Errorf("%s sums to %v, want %v", name, got, want)
		}
	}
}
