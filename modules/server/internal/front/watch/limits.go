package watch

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// limits bounds what watch clients can make a member hold. The number of streams
// is bounded before they reach the service.
type limits struct {
	// member bounds the watchers of all streams, and stream those of each.
	member, stream watcherCount
	// queuedBytes bounds the events that no stream has taken yet, and sendingBytes
	// those that streams have taken and not written.
	queuedBytes, sendingBytes int
	// stallTimeout is how long a client may read nothing while it holds memory
	// that another stream waits for.
	stallTimeout time.Duration
}

var defaultLimits = limits{
	member:       watcherCount{watchers: 1_000_000, keyBytes: 256 << 20},
	stream:       watcherCount{watchers: 250_000, keyBytes: 64 << 20},
	queuedBytes:  64 << 20,
	sendingBytes: 256 << 20,
	stallTimeout: 5 * time.Second,
}

// watcherCount is a number of watchers, and the bytes of their keys and range ends.
type watcherCount struct{ watchers, keyBytes int }

func (c watcherCount) refusal(holder string) string {
	return fmt.Sprintf("etcdserver: too many requests: %s may have %d watchers, with %d bytes of keys", holder, c.watchers, c.keyBytes)
}

func (w *watcher) keyBytes() int { return len(w.span.Start) + len(w.span.End) }

// count counts a new watcher against the stream's limits and the member's, or
// returns the reason to refuse it.
func (s *stream) count(w *watcher) (refusal string) {
	bounds := s.service.limits
	if len(s.watchers) >= bounds.stream.watchers || s.keyBytes >= bounds.stream.keyBytes {
		return bounds.stream.refusal("a stream")
	}
	if !s.service.watchers.Take(w.keyBytes()) {
		return bounds.member.refusal("a member")
	}
	s.keyBytes += w.keyBytes()
	return ""
}

func (s *stream) uncount(w *watcher) {
	s.service.watchers.Release(w.keyBytes())
	s.keyBytes -= w.keyBytes()
}

// Collectors returns the metrics that show how near the limits are.
func (s *Service) Collectors() []prometheus.Collector {
	return []prometheus.Collector{
		s.watchers.Count, s.watchers.Bytes, s.budget.used,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "rung_watch_queued_bytes", Help: "An upper bound on the memory of events that no stream has taken yet.",
		}, func() float64 { _, queued := s.dispatcher.usage(); return float64(queued) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "rung_watch_stalled_streams_total", Help: "Streams that were ended because they were not read, and others needed their memory.",
		}, func() float64 { return float64(s.disconnected.Load()) }),
	}
}
