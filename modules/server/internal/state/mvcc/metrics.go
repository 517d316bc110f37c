package mvcc

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/server/internal/base/timing"
)

// storeMetrics have etcd's names and bucket bounds.
type storeMetrics struct {
	ranges, puts, deletes, txns, compactedRows prometheus.Counter
	putBytes, lastCompaction                   prometheus.Gauge
	hash, hashAt, compaction, compactionPause  timing.Histogram
}

// operations are what a Writer has done, until it is published.
type operations struct{ ranges, puts, deletes, txns, putBytes int }

func newStoreMetrics() *storeMetrics {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	const compaction = "etcd_debugging_mvcc_db_compaction_"
	return &storeMetrics{
		ranges:          counter("etcd_mvcc_range_total", "Reads of keys, those in transactions included."),
		puts:            counter("etcd_mvcc_put_total", "Puts applied."),
		deletes:         counter("etcd_mvcc_delete_total", "Deletes applied, of a key or a range."),
		txns:            counter("etcd_mvcc_txn_total", "Transactions run."),
		putBytes:        gauge("etcd_debugging_mvcc_total_put_size_in_bytes", "Bytes of keys and values put."),
		compactedRows:   counter(compaction+"keys_total", "Rows of history that compactions have removed."),
		lastCompaction:  gauge(compaction+"last", "The Unix time at which a compaction last finished, or 0."),
		compaction:      timing.NewHistogram(compaction+"total_duration_milliseconds", "Time for a whole compaction.", 100, 14),
		compactionPause: timing.NewHistogram(compaction+"pause_duration_milliseconds", "Time for one write of a compaction.", 1, 13),
		hash:            timing.NewHistogram("etcd_mvcc_hash_duration_seconds", "Time to hash the whole history.", 0.01, 15),
		hashAt:          timing.NewHistogram("etcd_mvcc_hash_rev_duration_seconds", "Time to hash the history through a revision.", 0.01, 15),
	}
}

func (m *storeMetrics) add(done operations) {
	m.ranges.Add(float64(done.ranges))
	m.puts.Add(float64(done.puts))
	m.deletes.Add(float64(done.deletes))
	m.txns.Add(float64(done.txns))
	m.putBytes.Add(float64(done.putBytes))
}

// Collectors returns the store's metrics, for the caller to register.
func (s *Store) Collectors() []prometheus.Collector {
	m := s.metrics
	return []prometheus.Collector{
		m.ranges, m.puts, m.deletes, m.txns, m.putBytes, m.compactedRows, m.lastCompaction,
		m.compaction, m.compactionPause, m.hash, m.hashAt, s.hashing,
	}
}
