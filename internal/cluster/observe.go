package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Versions are a member's three versions.
type Versions struct {
	Binary, Cluster, Storage Release
}

// Settled returns the versions of a member that is wholly on one release.
func Settled(r Release) Versions { return Versions{Binary: r, Cluster: r, Storage: r} }

// Versions asks the member's /version route.
func (m *Member) Versions(ctx context.Context) (Versions, error) {
	body, err := m.getOK(ctx, "/version")
	if err != nil {
		return Versions{}, err
	}
	var reply struct {
		Server  string `json:"etcdserver"`
		Cluster string `json:"etcdcluster"`
		Storage string `json:"storage"`
	}
	if err := json.Unmarshal([]byte(body), &reply); err != nil {
		return Versions{}, fmt.Errorf("/version of member %s: %w", m, err)
	}
	v := Versions{Binary: ReleaseOf(reply.Server), Cluster: ReleaseOf(reply.Cluster), Storage: ReleaseOf(reply.Storage)}
	if v.Binary == v.Binary.series() {
		// This may be etcd, whose cluster version 3.7.0 stands for the whole series.
		v.Cluster, v.Storage = v.Cluster.series(), v.Storage.series()
	}
	return v, nil
}

// Status calls the member's Status RPC.
func (m *Member) Status(ctx context.Context) (*clientv3.StatusResponse, error) {
	client, err := m.Client(ctx)
	if err != nil {
		return nil, err
	}
	// The client's own Status dials a new connection for every call.
	status, err := clientv3.NewMaintenanceFromMaintenanceClient(
		clientv3.RetryMaintenanceClient(client, client.ActiveConnection()), client).Status(ctx, m.ClientURL())
	if err != nil {
		return nil, err
	}
	m.setID(status.Header.GetMemberId())
	return status, nil
}

// ID returns the member's ID, or 0 if it has never been ready or added.
func (m *Member) ID() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.id
}

func (m *Member) setID(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.id = id
}

// HTTPClient returns a client that the members' client ports accept.
func (c *Cluster) HTTPClient() *http.Client { return c.http }

// Get fetches a path, such as "/health", from the member's client port.
func (m *Member) Get(ctx context.Context, path string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.ClientURL()+path, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := m.cluster.http.Do(request)
	if err != nil {
		return 0, "", err
	}
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), errors.Join(err, response.Body.Close())
}

func (m *Member) getOK(ctx context.Context, path string) (string, error) {
	status, body, err := m.Get(ctx, path)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s of member %s: status %d: %s", path, m, status, body)
	}
	return body, err
}

// Metric returns the sum of a Prometheus metric over its labels. A name with
// labels, written as /metrics writes it, selects one series.
func (m *Member) Metric(ctx context.Context, name string) (float64, error) {
	body, err := m.getOK(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if err != nil {
			return 0, fmt.Errorf("metric %s of member %s: %w", name, m, err)
		}
		sum, found = sum+value, true
	}
	if !found {
		return 0, fmt.Errorf("member %s has no metric %s", m, name)
	}
	return sum, nil
}
