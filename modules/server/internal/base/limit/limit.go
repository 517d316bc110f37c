// Package limit counts something that clients can make grow, refuses it beyond a
// maximum, and shows both numbers as metrics.
package limit

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Limit bounds one resource. It is safe for concurrent use, and is a
// prometheus.Collector.
type Limit struct {
	max           int64
	used, refused atomic.Int64

	usedDesc, maxDesc, refusedDesc *prometheus.Desc
}

// New returns a limit with nothing in use. The name labels its metrics.
func New(name string, maximum int64) *Limit {
	describe := func(metric, help string) *prometheus.Desc {
		return prometheus.NewDesc(metric, help, nil, prometheus.Labels{"limit": name})
	}
	return &Limit{
		max:         maximum,
		usedDesc:    describe("rung_limit_used", "How much of a limited resource is in use."),
		maxDesc:     describe("rung_limit_max", "How much of a limited resource may be in use."),
		refusedDesc: describe("rung_limit_refused_total", "Requests refused because a limit was reached."),
	}
}

// Take reserves n units unless the maximum has been reached, so the last taker
// may go beyond it. After true the caller must call Release.
func (l *Limit) Take(n int) bool {
	if l.used.Add(int64(n))-int64(n) < l.max {
		return true
	}
	l.Release(n)
	l.refused.Add(1)
	return false
}

// Force reserves n units whatever is in use.
func (l *Limit) Force(n int) { l.used.Add(int64(n)) }

// Release gives back what Take or Force reserved.
func (l *Limit) Release(n int) { l.used.Add(-int64(n)) }

// Used returns how many units are reserved.
func (l *Limit) Used() int64 { return l.used.Load() }

// Describe implements prometheus.Collector.
func (l *Limit) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(l, descs) }

// Collect implements prometheus.Collector.
func (l *Limit) Collect(series chan<- prometheus.Metric) {
	series <- prometheus.MustNewConstMetric(l.usedDesc, prometheus.GaugeValue, float64(l.used.Load()))
	series <- prometheus.MustNewConstMetric(l.maxDesc, prometheus.GaugeValue, float64(l.max))
	series <- prometheus.MustNewConstMetric(l.refusedDesc, prometheus.CounterValue, float64(l.refused.Load()))
}

// Requests bounds both the number of some requests and their total size.
type Requests struct{ Count, Bytes *Limit }

// NewRequests returns the limits NAMEs and NAME_bytes.
func NewRequests(name string, count, bytes int64) Requests {
	return Requests{Count: New(name+"s", count), Bytes: New(name+"_bytes", bytes)}
}

// Take reserves room for one request, if both limits allow it.
func (r Requests) Take(size int) bool {
	if !r.Count.Take(1) {
		return false
	}
	if !r.Bytes.Take(size) {
		r.Count.Release(1)
		return false
	}
	return true
}

// Force reserves room for one request whatever is in use.
func (r Requests) Force(size int) {
	r.Count.Force(1)
	r.Bytes.Force(size)
}

// Release gives back the room of one request.
func (r Requests) Release(size int) {
	r.Count.Release(1)
	r.Bytes.Release(size)
}
