package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const maxPageBytes = 16 << 20

// Streams counts the streams that clients have open to a member.
type Streams struct{ Watches, KeepAlives int }

// get reads one of the member's HTTP routes.
func (m *Member) get(ctx context.Context, route string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.URL+route, nil)
	if err != nil {
		return err
	}
	response, err := m.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", route, response.Status)
	}
	return read(io.LimitReader(response.Body, maxPageBytes))
}

func (m *Member) metrics(ctx context.Context) (families map[string]*dto.MetricFamily, err error) {
	err = m.get(ctx, "/metrics", func(body io.Reader) (err error) {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err = parser.TextToMetricFamilies(body)
		return err
	})
	return families, err
}

// PublicIndex reads the member's applied index from its metrics, which need no login.
func (m *Member) PublicIndex(ctx context.Context) (uint64, error) {
	families, err := m.metrics(ctx)
	if err != nil {
		return 0, err
	}
	for _, series := range families["etcd_server_proposals_applied_total"].GetMetric() {
		if index := series.GetGauge().GetValue(); index >= 1 {
			return uint64(index), nil
		}
	}
	return 0, errors.New("/metrics gives no applied index")
}

// Streams reads the member's metrics.
func (m *Member) Streams(ctx context.Context) (Streams, error) {
	families, err := m.metrics(ctx)
	if err != nil {
		return Streams{}, err
	}
	if families["grpc_server_started_total"] == nil {
		return Streams{}, errors.New("/metrics counts no calls")
	}
	calls := func(family, method string) (sum int) {
		for _, series := range families[family].GetMetric() {
			for _, label := range series.GetLabel() {
				if label.GetName() == "grpc_method" && label.GetValue() == method {
					sum += int(series.GetCounter().GetValue())
				}
			}
		}
		return sum
	}
	open := func(method string) int {
		return calls("grpc_server_started_total", method) - calls("grpc_server_handled_total", method)
	}
	return Streams{Watches: open("Watch"), KeepAlives: open("LeaseKeepAlive")}, nil
}
