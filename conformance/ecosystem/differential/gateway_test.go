package differential

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// httpCall is a request to the client port. Keys and values are in base64.
type httpCall struct {
	method     string // POST if empty
	path, body string
	// authorization is the header; TOKEN in it stands for the latest login's.
	authorization string
	// lines is how many messages to read from a stream; one if zero.
	lines int
}

var httpCalls = []httpCall{
	{method: "GET", path: "/version", body: `{}`},
	{method: "GET", path: "/health"},
	{path: "/v3/kv/put", body: `{"key":"YQ==","value":"MQ=="}`},
	{path: "/v3/kv/put", body: `{"key":"YQ==","value":"Mg==","prevKv":true,"unknown":1}`},
	{path: "/v3/lease/grant", body: `{"ID":7,"TTL":"1000"}`},
	{path: "/v3/kv/put", body: `{"key":"Yg==","lease":"7","prev_kv":true}`},
	{path: "/v3/kv/range", body: `{"key":"AA==","range_end":"AA==","limit":1,"sort_order":"DESCEND","sort_target":3}`},
	{path: "/v3/kv/range", body: `{"key":"eg==","serializable":true}`},
	{path: "/v3/kv/txn", body: `{"compare":[{"key":"YQ==","target":"CREATE","create_revision":0}],
		"failure":[{"request_txn":{"success":[{"request_range":{"key":"YQ=="}},{"request_put":{"key":"Yw=="}}]}}]}`},
	{path: "/v3/kv/txn"},
	{path: "/v3/kv/deleterange", body: `{"key":"YQ==","prev_kv":true}`},
	{path: "/v3/watch", body: `{"create_request":{"key":"YQ==","start_revision":2,"prev_kv":true}}`, lines: 2},
	{path: "/v3/kv/compaction", body: `{"revision":4,"physical":true}`},
	{path: "/v3/watch", body: `{"create_request":{"key":"YQ==","start_revision":2}}`, lines: 2},
	{path: "/v3/lease/keepalive", body: `{"ID":"7"}`},
	{path: "/v3/lease/keepalive", body: `{"ID":7} {"ID":8}`, lines: 2},
	{path: "/v3/lease/timetolive", body: `{"ID":8}`},
	{path: "/v3/kv/lease/timetolive", body: `{"ID":8}`},
	{path: "/v3/lease/leases"},
	{path: "/v3/lock/lock", body: `{"name":"bA==","lease":7}`},
	{path: "/v3/lock/unlock", body: `{"key":"bC83"}`},
	{path: "/v3/election/leader", body: `{"name":"ZQ=="}`},
	{path: "/v3/election/campaign", body: `{"name":"ZQ==","lease":7,"value":"MQ=="}`},
	{path: "/v3/election/leader", body: `{"name":"ZQ=="}`},
	{path: "/v3/election/observe", body: `{"name":"ZQ=="}`},
	{path: "/v3/election/proclaim"},
	{path: "/v3/lease/revoke", body: `{"ID":7}`},
	{path: "/v3/cluster/member/list"},
	{path: "/v3/maintenance/status"},
	{path: "/v3/maintenance/alarm"},

	{path: "/v3/lease/revoke", body: `{"ID":7}`},
	{path: "/v3/kv/range"},
	{path: "/v3/kv/range", body: `{"key":"YQ==","revision":1000}`},
	{path: "/v3/kv/range", body: `{"key":"YQ==","revision":2}`},
	{path: "/v3/kv/range", body: `{"key":`},
	{method: "GET", path: "/v3/kv/range"},
	{path: "/v3/kv/unknown"},
	{path: "/v3/auth/authenticate", body: `{"name":"root","password":"p"}`},

	{path: "/v3/auth/user/add", body: `{"name":"root","password":"p"}`},
	{path: "/v3/auth/user/grant", body: `{"user":"root","role":"root"}`},
	{path: "/v3/auth/user/add", body: `{"name":"app","password":"p"}`},
	{path: "/v3/auth/role/add", body: `{"name":"r"}`},
	{path: "/v3/auth/role/grant", body: `{"name":"r","perm":{"permType":"READWRITE","key":"YQ==","range_end":"Yg=="}}`},
	{path: "/v3/auth/user/grant", body: `{"user":"app","role":"r"}`},
	{path: "/v3/auth/role/get", body: `{"role":"r"}`},
	{path: "/v3/auth/enable"},
	{path: "/v3/kv/range", body: `{"key":"YQ=="}`},
	{path: "/v3/auth/authenticate", body: `{"name":"app","password":"wrong"}`},
	{path: "/v3/auth/authenticate", body: `{"name":"app","password":"p"}`},
	{path: "/v3/kv/range", body: `{"key":"YQ=="}`, authorization: "TOKEN"},
	{path: "/v3/kv/range", body: `{"key":"YQ=="}`, authorization: "Bearer TOKEN"},
	{path: "/v3/kv/range", body: `{"key":"Yw=="}`, authorization: "TOKEN"},
	{path: "/v3/kv/range", body: `{"key":"YQ=="}`, authorization: "forged.1"},
	{path: "/v3/watch", body: `{"create_request":{"key":"YQ=="}}`, authorization: "forged.1"},
	{path: "/v3/lease/keepalive", body: `{"ID":7}`, authorization: "forged.1"},
}

// volatile are the fields of which only the presence and the type are compared.
var volatile = map[string]bool{
	"cluster_id": true, "member_id": true, "raft_term": true, "token": true, "etcdserver": true, "etcdcluster": true, "storage": true,
	"peerURLs": true, "clientURLs": true, "raftIndex": true, "raftTerm": true, "raftAppliedIndex": true,
	"dbSize": true, "dbSizeInUse": true,
}

// volatileAt adds the fields that are volatile only in one route's answer.
var volatileAt = map[string]map[string]bool{
	"/v3/cluster/member/list": {"ID": true},
	"/v3/maintenance/status":  {"leader": true, "version": true},
}

type httpAnswer struct {
	Status      int
	ContentType string
	Messages    []any
}

func TestGatewayShapes(t *testing.T) {
	want := callGateway(t, serve(t, rig.Etcd, 1))
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		for i, got := range callGateway(t, serve(t, subject, 1)) {
			assert.Equal(t, want[i], got, "%+v", httpCalls[i])
		}
	})
}

func callGateway(t *testing.T, m *cluster.Member) (answers []httpAnswer) {
	require.NoError(t, m.AwaitVersions(rig.Context(t), cluster.Settled(rig.Newest)))
	var token string
	for _, c := range httpCalls {
		c.authorization = strings.Replace(c.authorization, "TOKEN", token, 1)
		answer := c.send(t, m)
		for _, message := range answer.Messages {
			if object, ok := message.(map[string]any); ok {
				if issued, ok := object["token"].(string); ok {
					token = issued
				}
				dropOlderErrorFields(object)
				// Only the series is compared: etcd has one storage version for it, and Rung one for each release.
				if stored, ok := object["storageVersion"].(string); ok {
					object["storageVersion"] = stored[:strings.LastIndex(stored, ".")+1]
				}
			}
			blur(message, volatileAt[c.path])
		}
		answers = append(answers, answer)
	}
	return answers
}

func (c httpCall) send(t *testing.T, m *cluster.Member) httpAnswer {
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, cmp.Or(c.method, http.MethodPost), m.ClientURL()+c.path, strings.NewReader(c.body))
	require.NoError(t, err)
	if c.authorization != "" {
		request.Header.Set("Authorization", c.authorization)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()

	answer := httpAnswer{
		Status:      response.StatusCode,
		ContentType: response.Header.Get("Content-Type"),
	}
	// Clients split a stream at newlines.
	for lines := bufio.NewScanner(response.Body); len(answer.Messages) < max(c.lines, 1) && lines.Scan(); {
		var message any
		require.NoError(t, json.Unmarshal(lines.Bytes(), &message), "%+v: %s", c, lines.Text())
		answer.Messages = append(answer.Messages, message)
	}
	return answer
}

// dropOlderErrorFields removes what Rung adds to an error for clients of etcd 3.5.
func dropOlderErrorFields(message map[string]any) {
	switch failure := message["error"].(type) {
	case string:
		delete(message, "error")
	case map[string]any:
		delete(failure, "grpc_code")
		delete(failure, "http_code")
		delete(failure, "http_status")
	}
}

func blur(value any, also map[string]bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			blur(item, also)
		}
	case map[string]any:
		for name, field := range value {
			if volatile[name] || also[name] {
				value[name] = fmt.Sprintf("%T", field)
			} else {
				blur(field, also)
			}
		}
	}
}
