package peer

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/core/consensus"
)

type networkMetrics struct {
	known, active *prometheus.Desc
	disconnected  *prometheus.CounterVec
}

func newNetworkMetrics(self consensus.ID) networkMetrics {
	local, remote := prometheus.Labels{"Local": self.String()}, []string{"Remote"}
	return networkMetrics{
		known:  prometheus.NewDesc("etcd_network_known_peers", "1 for each member, this one included.", remote, local),
		active: prometheus.NewDesc("etcd_network_active_peers", "1 for each member to which this one is connected.", remote, local),
		disconnected: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "etcd_network_disconnected_peers_total", Help: "Connections to each member that have ended.", ConstLabels: local,
		}, remote),
	}
}

// Describe implements prometheus.Collector.
func (n *Network) Describe(descs chan<- *prometheus.Desc) {
	descs <- n.metrics.known
	descs <- n.metrics.active
	n.metrics.disconnected.Describe(descs)
}

// Collect implements prometheus.Collector.
func (n *Network) Collect(series chan<- prometheus.Metric) {
	emit := func(desc *prometheus.Desc, id consensus.ID, value float64) {
		series <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, id.String())
	}
	n.metrics.disconnected.Collect(series)
	emit(n.metrics.known, n.cfg.Self.Member, 1)
	n.mu.RLock()
	defer n.mu.RUnlock()
	for id, l := range n.links {
		emit(n.metrics.known, id, 1)
		if l.connectedAt.Load() != nil {
			emit(n.metrics.active, id, 1)
		} else {
			emit(n.metrics.active, id, 0)
		}
	}
}
