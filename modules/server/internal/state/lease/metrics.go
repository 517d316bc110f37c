package lease

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// counts are this process's totals.
type counts struct {
	granted, revoked, expired atomic.Uint64
	ttls                      prometheus.Histogram
}

func newTTLHistogram() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "etcd_debugging_lease_ttl_total", Help: "The times to live of granted leases, in seconds.", Buckets: prometheus.ExponentialBuckets(1, 2, 24),
	})
}

// Collectors returns the table's metrics, for the caller to register.
func (t *Table) Collectors() []prometheus.Collector {
	counter := func(name, help string, count *atomic.Uint64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help},
			func() float64 { return float64(count.Load()) })
	}
	return []prometheus.Collector{
		t.counts.ttls,
		counter("etcd_debugging_lease_granted_total", "Leases granted.", &t.counts.granted),
		counter("etcd_debugging_lease_revoked_total", "Leases revoked or expired.", &t.counts.revoked),
		counter("etcd_debugging_server_lease_expired_total", "Leases expired.", &t.counts.expired),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "rung_leases", Help: "Leases that exist."},
			func() float64 { return float64(t.Len()) }),
	}
}
