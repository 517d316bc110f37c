package downgrade_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

var older, newer = version.MustParse("3.4"), version.MustParse("3.7")

func TestJudge(t *testing.T) {
	c, err := version.NewCatalogue(version.Release{Version: older}, version.Release{Version: newer, Adds: []version.Feature{"f"}})
	if err != nil {
		t.Fatal(err)
	}
	needs := func(free int64) downgrade.Survey {
		return downgrade.Survey{Estimate: schema.Estimate{DiskNeeded: 10}, DiskFree: free}
	}
	for name, tc := range map[string]struct {
		oldest  version.Version
		finding downgrade.Finding
		want    downgrade.Cause
	}{
		"ready":              {older, downgrade.Finding{Reachable: true, Survey: needs(10)}, ""},
		"unknown free space": {older, downgrade.Finding{Reachable: true, Survey: needs(-1)}, ""},
		"never joined":       {newer, downgrade.Finding{Empty: true}, ""},
		"down":               {older, downgrade.Finding{}, downgrade.Unreachable},
		"narrow and down":    {newer, downgrade.Finding{}, downgrade.OutOfWindow},
		"short of disk":      {older, downgrade.Finding{Reachable: true, Survey: needs(9)}, downgrade.DiskFull},
		"damaged":            {older, downgrade.Finding{Reachable: true, Survey: downgrade.Survey{Failure: "bad row"}}, downgrade.Unreadable},
		"with a newer flag":  {older, downgrade.Finding{Reachable: true, Survey: downgrade.Survey{RefusedFlag: "--new"}}, downgrade.RefusedFlag},
	} {
		s := version.State{Cluster: newer, Members: []version.Member{{Range: version.Range{Oldest: tc.oldest, Newest: newer}}}}
		v := downgrade.Judge(c, s, older, []downgrade.Finding{tc.finding})
		var got downgrade.Cause
		if !v.Clear() {
			got = v.Blockers[0].Cause
		}
		if got != tc.want || !slices.Equal(v.Disables, []version.Feature{"f"}) {
			t.Errorf("%s: got %+v, want cause %q", name, v, tc.want)
		}
		if v.Waive(downgrade.Unreachable); v.Clear() != (tc.want == "" || tc.want == downgrade.Unreachable) {
			t.Errorf("%s: waiving unreachable members leaves %v", name, v.Blockers)
		}
	}
}

type member struct {
	migrate, cut error
	stamped      bool
}

func (m *member) Migrate(context.Context, version.Version, consensus.Index) error { return m.migrate }
func (m *member) CutLog(context.Context, consensus.Index) error                   { return m.cut }
func (m *member) Stamp(version.Version) error                                     { m.stamped = true; return nil }

func TestAFailedStepLeavesTheStampAlone(t *testing.T) {
	failure := errors.New("disk full")
	for _, m := range []*member{{migrate: failure}, {cut: failure}} {
		if err := downgrade.Complete(t.Context(), m, older, 7); !errors.Is(err, failure) || m.stamped {
			t.Errorf("got %v and %+v", err, m)
		}
	}
}
