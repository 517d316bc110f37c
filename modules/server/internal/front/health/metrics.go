package health

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics counts the answers to probes, on every port.
type Metrics struct {
	healthy, unhealthy prometheus.Counter
	latest             *prometheus.GaugeVec
	checks             *prometheus.CounterVec
}

// NewMetrics registers the metrics, unless registry is nil.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	add := promauto.With(registry)
	return &Metrics{
		healthy:   add.NewCounter(prometheus.CounterOpts{Name: "etcd_server_health_success", Help: "Probes of /health that passed."}),
		unhealthy: add.NewCounter(prometheus.CounterOpts{Name: "etcd_server_health_failures", Help: "Probes of /health that failed."}),
		latest: add.NewGaugeVec(prometheus.GaugeOpts{Name: "etcd_server_healthcheck", Help: "1 if a check of /livez or /readyz last passed."},
			[]string{"type", "name"}),
		checks: add.NewCounterVec(prometheus.CounterOpts{Name: "etcd_server_healthchecks_total", Help: "Checks of /livez and /readyz, by result."},
			[]string{"type", "name", "status"}),
	}
}

func (m *Metrics) checked(probe, name string, err error) {
	status, passed := "success", 1.0
	if err != nil {
		status, passed = "error", 0
	}
	m.latest.WithLabelValues(probe, name).Set(passed)
	m.checks.WithLabelValues(probe, name, status).Inc()
}
