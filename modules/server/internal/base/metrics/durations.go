package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Durations is a histogram by kind of work and by success. A series appears with
// its first observation.
type Durations struct {
	vector *prometheus.HistogramVec
	kinds  sync.Map // of *Duration
}

// NewDurations takes the name of the label for the kind.
func NewDurations(add promauto.Factory, options prometheus.HistogramOpts, label string) *Durations {
	return &Durations{vector: add.NewHistogramVec(options, []string{label, "success"})}
}

// Duration is the pair of series for one kind of work.
type Duration struct {
	succeeded, failed func() prometheus.Observer
}

func newDuration(vector *prometheus.HistogramVec, kind ...string) *Duration {
	series := func(success string) func() prometheus.Observer {
		return sync.OnceValue(func() prometheus.Observer {
			return vector.WithLabelValues(append(kind[:len(kind):len(kind)], success)...)
		})
	}
	return &Duration{succeeded: series("true"), failed: series("false")}
}

// Of returns the series for a kind, of which there must be few.
func (d *Durations) Of(kind string) *Duration {
	found, ok := d.kinds.Load(kind)
	if !ok {
		found, _ = d.kinds.LoadOrStore(kind, newDuration(d.vector, kind))
	}
	return found.(*Duration)
}

// Observe records one piece of work, which failed unless err is nil.
func (d *Duration) Observe(took time.Duration, err error) {
	if err != nil {
		d.failed().Observe(took.Seconds())
	} else {
		d.succeeded().Observe(took.Seconds())
	}
}
