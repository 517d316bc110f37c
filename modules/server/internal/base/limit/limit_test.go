package limit_test

import (
	"maps"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

func TestRequestsAreRefusedByCountAndBySize(t *testing.T) {
	r := limit.NewRequests("write", 2, 100)
	for i, step := range []struct {
		take, release int
		want          bool
	}{{take: 150, want: true}, {take: 1, release: 150}, {take: 1, want: true}, {take: 1, want: true}, {take: 1}} {
		if got := r.Take(step.take); got != step.want {
			t.Fatalf("step %d: Take(%d) = %t", i, step.take, got)
		}
		if step.release > 0 {
			r.Release(step.release)
		}
	}

	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(r.Count, r.Bytes)
	families, err := registry.Gather()
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			got[family.GetName()+" "+m.Label[0].GetValue()] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	want := map[string]float64{
		"rung_limit_used writes": 2, "rung_limit_max writes": 2, "rung_limit_refused_total writes": 1,
		"rung_limit_used write_bytes": 2, "rung_limit_max write_bytes": 100, "rung_limit_refused_total write_bytes": 1,
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("the metrics are %v, %v", got, err)
	}
}
