// Package timing measures work for Prometheus. Its callers never see the time, so
// the replicated state can use it and still not depend on a clock.
package timing

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var epoch = time.Now()

// Start is when a piece of work began.
type Start struct{ sinceEpoch time.Duration }

// Now marks the start of a piece of work.
func Now() Start { return Start{time.Since(epoch)} }

// Histogram counts durations: in milliseconds if its name ends so, else in seconds.
type Histogram struct {
	prometheus.Histogram
	unit time.Duration
}

// NewHistogram returns a histogram whose bounds double from the first.
func NewHistogram(name, help string, first float64, buckets int) Histogram {
	h := Histogram{unit: time.Second, Histogram: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(first, 2, buckets),
	})}
	if strings.HasSuffix(name, "_milliseconds") {
		h.unit = time.Millisecond
	}
	return h
}

// Since records work that ends now.
func (h Histogram) Since(began Start) {
	h.Observe(float64(time.Since(epoch)-began.sinceEpoch) / float64(h.unit))
}
