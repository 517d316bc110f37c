package member

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/metrics"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// applyTimer is the [machine.Observer] that times commands and warns of slow ones.
type applyTimer struct {
	threshold time.Duration
	logger    *slog.Logger
	durations *metrics.Durations
	slow      prometheus.Counter
	// began is measured from epoch, which takes one clock and not two.
	epoch time.Time
	began time.Duration
	// op is the last command's kind, and series its histogram.
	op     string
	series *metrics.Duration
}

func newApplyTimer(env *environment) *applyTimer {
	add := promauto.With(env.metrics.Registerer())
	return &applyTimer{
		threshold: env.cfg.Warnings.Apply, logger: env.logger, epoch: time.Now(),
		slow: add.NewCounter(prometheus.CounterOpts{Name: "etcd_server_slow_apply_total", Help: "Commands that took longer than --warning-apply-duration."}),
		durations: metrics.NewDurations(add, prometheus.HistogramOpts{
			Name: "etcd_server_apply_duration_seconds", Help: "Time to apply a command.",
			ConstLabels: prometheus.Labels{"version": "v3"}, Buckets: prometheus.ExponentialBuckets(0.0001, 2, 20),
		}, "op"),
	}
}

func (a *applyTimer) Applying() { a.began = time.Since(a.epoch) }

func (a *applyTimer) Applied(c *recordpb.Command, refusal error) {
	took := time.Since(a.epoch) - a.began
	op, request := describe(c)
	if op != a.op {
		a.op, a.series = op, a.durations.Of(op)
	}
	a.series.Observe(took, refusal)
	if took > a.threshold {
		a.slow.Inc()
		a.logger.Warn("apply request took too long", "took", took.String(), "expected-duration", a.threshold.String(),
			"request", op, "key", metrics.KeyOf(request), "size", proto.Size(c))
	}
}

// describe returns etcd's name for a command's kind, and the request if it is about keys.
func describe(c *recordpb.Command) (op string, request proto.Message) {
	switch {
	case c.GetPut() != nil:
		return "Put", c.GetPut()
	case c.GetDeleteRange() != nil:
		return "DeleteRange", c.GetDeleteRange()
	case c.GetTxn() != nil:
		return "Txn", c.GetTxn()
	case c.GetCompact() != nil:
		return "Compaction", nil
	case c.GetLease().GetGrant() != nil:
		return "LeaseGrant", nil
	case c.GetLease().GetRevoke() != nil, c.GetLease().GetExpiry() != nil:
		return "LeaseRevoke", nil
	case c.GetLease() != nil:
		return "LeaseCheckpoint", nil
	case c.GetAlarm() != nil:
		return "Alarm", nil
	case c.GetAuth() != nil:
		return "Auth", nil
	case c.GetMove() != nil:
		return "Move", nil
	}
	return "Cluster", nil
}
