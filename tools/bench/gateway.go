package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// httpCall is a request over HTTP, and what a good answer to it contains.
type httpCall struct {
	path string
	// body is nil for a GET.
	body func(*rig) string
	want string
}

var gatewayGets = httpCall{"/v3/kv/range", func(*rig) string { return fmt.Sprintf(`{"key":%s}`, jsonBytes(key(rand.N(keyCount)))) }, `"count":"1"`}.
	workload("Gateway: get", someClients)

var httpCalls = []workload{
	httpCall{"/v3/kv/range", func(*rig) string {
		return fmt.Sprintf(`{"key":%s,"range_end":%s,"limit":%d}`, jsonBytes(prefix), jsonBytes(clientv3.GetPrefixRangeEnd(prefix)), pageSize)
	}, `"more":true`}.workload("Gateway: page of 500", fewClients),
	httpCall{"/v3/kv/put", func(*rig) string { return jsonPut(valueSize) }, `"revision"`}.workload("Gateway: put", someClients),
	httpCall{"/v3/kv/put", func(*rig) string { return jsonPut(largeSize) }, `"revision"`}.workload("Gateway: put of 100 KB", fewClients),
	httpCall{"/v3/kv/txn", func(*rig) string {
		return fmt.Sprintf(`{"compare":[{"key":%s,"target":"VERSION","result":"GREATER","version":0}],"success":[{"request_put":%s}]}`, jsonBytes(key(0)), jsonPut(valueSize))
	}, `"succeeded":true`}.workload("Gateway: compare and put", someClients),
	httpCall{"/v3/lease/keepalive", func(r *rig) string {
		return fmt.Sprintf(`{"ID":"%d"}`, r.leases[rand.N(len(r.leases))])
	}, `"TTL"`}.workload("Gateway: lease renewal", someClients),
	httpCall{"/v3/cluster/member/list", func(*rig) string { return "{}" }, `"peerURLs"`}.workload("Gateway: member list", fewClients),
	httpCall{"/health", nil, `"true"`}.workload("/health", fewClients),
	httpCall{"/version", nil, `"etcdserver"`}.workload("/version", fewClients),
	httpCall{"/metrics", nil, "etcd_server_has_leader"}.workload("/metrics", fewClients),
}

func jsonBytes(text string) string {
	return `"` + base64.StdEncoding.EncodeToString([]byte(text)) + `"`
}

func jsonPut(size int) string {
	return fmt.Sprintf(`{"key":%s,"value":%s}`, jsonBytes(otherKey()), jsonBytes(randomValue(size)))
}

// workload sends the call over connections that are kept open.
func (c httpCall) workload(name string, clients int) workload {
	return workload{name: name, clients: clients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
		if err := errors.Join(r.stock(ctx), r.stockLeases(ctx)); err != nil {
			return traffic{}, err
		}
		header, transport := http.Header{}, &http.Transport{MaxIdleConnsPerHost: clients}
		if r.trial.secure {
			login, err := r.client(0).Authenticate(ctx, cluster.RootUser, cluster.RootPassword)
			if err != nil {
				return traffic{}, err
			}
			header.Set("Authorization", login.Token)
			// etcd's gateway refuses a certificate that has a common name.
			nameless, err := r.Authority().Issue("")
			if err != nil {
				return traffic{}, err
			}
			transport.TLSClientConfig = r.Authority().ClientTLS(nameless)
		}
		urls := r.Endpoints()
		return traffic{
			send: func(ctx context.Context, client int) error {
				method, body := http.MethodGet, ""
				if c.body != nil {
					method, body = http.MethodPost, c.body(r)
				}
				request, err := http.NewRequestWithContext(ctx, method, urls[client%len(urls)]+c.path, strings.NewReader(body))
				if err != nil {
					return err
				}
				request.Header = header
				return c.check(transport.RoundTrip(request))
			},
			finish: func(context.Context) error { transport.CloseIdleConnections(); return nil },
		}, nil
	}}
}

func (c httpCall) check(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	answer, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !bytes.Contains(answer, []byte(c.want))) {
		err = fmt.Errorf("%s answered %s: %.200s", c.path, response.Status, answer)
	}
	return errors.Join(err, response.Body.Close())
}
