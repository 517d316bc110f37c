package api

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

// Each kind of call has its own limit, so that a flood of one cannot shut out a
// lease's holder or an operator. The proposer lets writes take half of the first
// two, which leaves room for reads.
const (
	maxRequests     = 65536
	maxRequestBytes = 1 << 30

	maxOperatorCalls = 8192
	maxKeepAlives    = 100_000
	// maxWaitingCalls bounds watch streams, and calls that wait on a lock or election.
	maxWaitingCalls = 100_000
)

// smallRequest is the size up to which a request is let in whatever the others take.
const smallRequest = 4 << 10

// operatorServices are the prefixes of the calls with which a cluster is run.
var operatorServices = [...]string{"/etcdserverpb.Maintenance/", "/etcdserverpb.Cluster/", "/" + admin.ServiceName + "/", "/grpc.health.v1.Health/"}

// Capacity bounds the calls that a member has in progress.
type Capacity struct {
	requests, operatorCalls, keepAlives, waitingCalls *limit.Limit
	// requestBytes is the size of the requests of every kind.
	requestBytes *limit.Limit
}

// NewCapacity returns the limits, with no call in progress.
func NewCapacity() *Capacity {
	return &Capacity{
		requests:      limit.New("requests", maxRequests),
		requestBytes:  limit.New("request_bytes", maxRequestBytes),
		operatorCalls: limit.New("operator_calls", maxOperatorCalls),
		keepAlives:    limit.New("keep_alive_streams", maxKeepAlives),
		waitingCalls:  limit.New("waiting_calls", maxWaitingCalls),
	}
}

// Collectors returns the limits' metrics, for the caller to register.
func (c *Capacity) Collectors() []prometheus.Collector {
	return []prometheus.Collector{c.requests, c.requestBytes, c.operatorCalls, c.keepAlives, c.waitingCalls}
}

// reservation is the room that one call takes.
type reservation struct {
	calls, bytes *limit.Limit
	size         int
}

// reserve reports whether there is room for a call whose request has the given size.
func (c *Capacity) reserve(method string, size int) (reservation, bool) {
	r := reservation{calls: c.limitOf(method), bytes: c.requestBytes, size: size}
	switch {
	case !r.calls.Take(1):
		return r, false
	case size <= smallRequest:
		r.bytes.Force(size)
	case !r.bytes.Take(size):
		r.calls.Release(1)
		return r, false
	}
	return r, true
}

func (r reservation) release() {
	r.calls.Release(1)
	r.bytes.Release(r.size)
}

func (c *Capacity) limitOf(method string) *limit.Limit {
	switch {
	case strings.HasPrefix(method, "/etcdserverpb.KV/"):
		return c.requests
	case method == pb.Lease_LeaseKeepAlive_FullMethodName:
		return c.keepAlives
	case endless[method]:
		return c.waitingCalls
	}
	for _, service := range operatorServices {
		if strings.HasPrefix(method, service) {
			return c.operatorCalls
		}
	}
	return c.requests
}
