package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/rungkv/rung/modules/server/internal/front/api"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// member echoes enough of each request to show how it was translated.
type member struct {
	pb.UnimplementedKVServer
	pb.UnimplementedWatchServer
	pb.UnimplementedLeaseServer
	watchEnded chan struct{}
}

func (member) Range(_ context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{Header: &pb.ResponseHeader{RaftTerm: 2}, Count: r.MinModRevision}, nil
}

func (member) Put(ctx context.Context, _ *pb.PutRequest) (*pb.PutResponse, error) {
	caller, _ := peer.FromContext(ctx)
	if _, hasIdentity := caller.AuthInfo.(credentials.TLSInfo); hasIdentity {
		return nil, errors.New("the gateway lent a TLS identity")
	}
	if _, passesOn := metadata.FromOutgoingContext(ctx); passesOn {
		return nil, errors.New("the handler would pass the client's metadata on")
	}
	if !slices.Equal(metadata.ValueFromIncomingContext(ctx, "token"), []string{"good"}) {
		return nil, rpctypes.ErrGRPCInvalidAuthToken
	}
	return &pb.PutResponse{}, nil
}

func (member) Compact(context.Context, *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return nil, context.DeadlineExceeded // which is no status
}

func (member) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return nil
		}
		if request.ID == 14 {
			return rpctypes.ErrGRPCNoLeader
		}
		_ = stream.Send(&pb.LeaseKeepAliveResponse{ID: request.ID})
	}
}

func (m member) Watch(stream pb.Watch_WatchServer) error {
	for _, err := stream.Recv(); err == nil; _, err = stream.Recv() {
		_ = stream.Send(&pb.WatchResponse{Created: true})
	}
	_ = stream.Send(&pb.WatchResponse{WatchId: 7})
	<-stream.Context().Done()
	m.watchEnded <- struct{}{}
	return nil
}

type fixture struct {
	*httptest.Server
	gateway *Gateway
	member  member
}

func newFixture(t *testing.T, options Options) *fixture {
	f := &fixture{gateway: must(New(options)), member: member{watchEnded: make(chan struct{}, 10)}}
	mux := http.NewServeMux()
	f.gateway.Register(mux)
	f.Server = httptest.NewTLSServer(mux)
	t.Cleanup(func() {
		f.Close()
		if err := f.gateway.Close(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) admit() *fixture {
	bytes := prometheus.NewCounter(prometheus.CounterOpts{Name: "bytes"})
	direct := &api.Direct{Sent: bytes, Received: bytes}
	pb.RegisterKVServer(direct, f.member)
	pb.RegisterLeaseServer(direct, f.member)
	return f.admitTo(direct)
}

func (f *fixture) admitTo(direct Direct) *fixture {
	server := grpc.NewServer(api.Transport{MaxConcurrentStreams: 100}.ServerOptions()...)
	pb.RegisterKVServer(server, f.member)
	pb.RegisterWatchServer(server, f.member)
	pb.RegisterLeaseServer(server, f.member)
	f.gateway.Admit(server, direct)
	return f
}

func (f *fixture) call(method, path, token, body string) (int, string) {
	request := must(http.NewRequest(method, f.URL+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl -d does
	request.Header.Set("Authorization", token)
	response := must(f.Client().Do(request))
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

const noLeader = `{"error":{"grpc_code":14,"http_code":503,"code":14,"message":"etcdserver: no leader","http_status":"Service Unavailable"}}` + "\n"

func TestTranslation(t *testing.T) {
	extra := func(mux *runtime.ServeMux, _ grpc.ClientConnInterface) error {
		return mux.HandlePath("POST", "/v3/extra", func(w http.ResponseWriter, _ *http.Request, _ map[string]string) { _, _ = io.WriteString(w, "extra") })
	}
	f := newFixture(t, Options{MaxRequestBytes: 1000, Routes: []Routes{extra}}).admit()
	const counted = `{"header":{"raft_term":"2"},"count":"5"}`
	for _, c := range []struct {
		path, token, body string
		code              int
		want              string // a final * matches any rest
	}{
		{"/v3/kv/range", "", `{"min_mod_revision":5,"unknown":1}`, 200, counted},
		{"/v3/kv/range", "", `{"minModRevision":"5"}`, 200, counted},
		{"/v3/kv/range", "", `{"min_mod_revision":5} {"min_mod_revision":6}`, 200, counted},
		{"/v3/kv/range", "", ``, 200, `{"header":{"raft_term":"2"}}`},
		{"/v3/kv/range", "", `{"key":`, 400, `{"error":"unexpected EOF","code":3,*`},
		{"/v3/kv/range", "", strings.Repeat(" ", 1<<20+2001), 400, `{"error":"etcdserver: request is too large",*`},
		{"/v3/kv/txn", "", strings.Repeat(`{"success":[{"request_txn":`, 600) + "{}" + strings.Repeat("}]}", 600), 400, `{"error":"proto:*`},
		{"/v3/kv/put", "good", `{}`, 200, `{}`},
		{"/v3/kv/put", "Bearer good", `{}`, 200, `{}`},
		{"/v3/kv/put", "", `{}`, 401, `{"error":"etcdserver: invalid auth token","code":16,"message":"etcdserver: invalid auth token"}`},
		{"/v3/lease/keepalive", "", `{"ID":3}`, 200, `{"result":{"ID":"3"}}` + "\n"},
		{"/v3/lease/keepalive", "", `{"ID":14}`, 503, noLeader},
		{"/v3/lease/keepalive", "", `{"ID":3}{"ID":14}`, 200, `{"result":{"ID":"3"}}` + "\n" + noLeader},
		{"/v3/watch", "", `nonsense`, 400, `{"error":{"grpc_code":3,*`},
		{"/v3/extra", "", ``, 200, `extra`},
		{"/v3/missing", "", ``, 404, `{"error":"Not Found","code":5,*`},
		{"/v3beta/kv/range", "", ``, 404, `*`},
	} {
		code, got := f.call("POST", c.path, c.token, c.body)
		prefix, open := strings.CutSuffix(c.want, "*")
		if code != c.code || (open && !strings.HasPrefix(got, prefix)) || (!open && got != c.want) {
			t.Errorf("%s %.40q: got %d %s, want %d %s", c.path, c.body, code, got, c.code, c.want)
		}
	}
	if code, got := f.call("GET", "/v3/kv/range", "", ""); code != 501 || !strings.Contains(got, `"code":12`) {
		t.Errorf("GET: %d %s", code, got)
	}
}

func TestBetaPathAndAdmission(t *testing.T) {
	f := newFixture(t, Options{V3Beta: true})
	if code, got := f.call("POST", "/v3beta/kv/range", "", ""); code != 503 || !strings.Contains(got, `"code":14`) {
		t.Errorf("before admission: %d %s", code, got)
	}
	if code, got := f.admit().call("POST", "/v3beta/kv/range", "", ""); code != 200 {
		t.Errorf("after admission: %d %s", code, got)
	}
}

func expectLine(t *testing.T, lines *bufio.Reader, want string) {
	t.Helper()
	if got, err := lines.ReadString('\n'); !strings.Contains(got, want) {
		t.Fatalf("got %q (%v), want %s", got, err, want)
	}
}

func TestWatchOutlivesItsRequestAndEndsWithItsClient(t *testing.T) {
	f := newFixture(t, Options{}).admit()
	response := must(f.Client().Post(f.URL+"/v3/watch", "", strings.NewReader(`{"create_request":{"key":"YQ=="}}`)))
	if !slices.Equal(response.TransferEncoding, []string{"chunked"}) {
		t.Errorf("the encoding is %q", response.TransferEncoding)
	}
	lines := bufio.NewReader(response.Body)
	expectLine(t, lines, `{"result":{"created":true}}`)
	expectLine(t, lines, `{"result":{"watch_id":"7"}}`)
	_ = response.Body.Close()
	<-f.member.watchEnded
}

func TestFullDuplexStream(t *testing.T) {
	f := newFixture(t, Options{}).admit()
	padded := func(size int) string { return `{"ID":1,"padding":"` + strings.Repeat("x", size) + `"}` }
	for last, want := range map[string]string{`{"ID":14}`: noLeader, `]`: `"code":3`, padded(1 << 20)[:1<<20+1]: "request is too large"} {
		body, upload := io.Pipe()
		go func() { _, _ = io.WriteString(upload, `{"ID":1}`) }()
		response := must(f.Client().Post(f.URL+"/v3/lease/keepalive", "", body))
		lines := bufio.NewReader(response.Body)
		for range 2 { // together they exceed the limit on one message
			expectLine(t, lines, `{"result":{"ID":"1"}}`)
			must(io.WriteString(upload, padded(600<<10)))
		}
		expectLine(t, lines, `{"result":{"ID":"1"}}`)
		must(io.WriteString(upload, last))
		expectLine(t, lines, want)
		if rest, err := io.ReadAll(lines); len(rest) > 0 || err != nil {
			t.Errorf("the response ends with %q, %v", rest, err)
		}
		_, _ = upload.Close(), response.Body.Close()
	}
}

func TestAccess(t *testing.T) {
	strict := Access{Origins: []string{"https://app.test"}, Hosts: []string{"db.test", "::1"}}
	for _, c := range []struct {
		access              Access
		method, url, origin string
		code                int
		allowed             string
	}{
		{Access{}, "POST", "http://any.test/", "", 404, ""},
		{Access{}, "POST", "http://127.0.0.1:2379/", "https://other.test", 403, ""},
		{Access{}, "POST", "http://127.0.0.1:2379/", "http://127.0.0.1:8080", 403, ""},
		{Access{}, "POST", "http://127.0.0.1:2379/", "null", 403, ""},
		{Access{}, "OPTIONS", "https://db.test/", "https://other.test", 403, ""},
		{Access{}, "POST", "https://db.test/", "http://db.test", 403, ""},
		// An origin may be the address that was called, unless DNS could have led a page there.
		{Access{}, "POST", "http://[::1]:2379/", "http://[::1]:2379", 404, ""},
		{Access{}, "POST", "http://localhost:2379/", "http://localhost:2379", 404, ""},
		{Access{}, "POST", "https://db.test:2379/", "https://db.test:2379", 404, ""},
		{strict, "POST", "http://db.test:2379/", "http://db.test:2379", 404, ""},
		{Access{Hosts: []string{"*"}}, "POST", "http://rebound.test:2379/", "http://rebound.test:2379", 403, ""},
		{Access{Origins: []string{"*"}}, "POST", "http://any.test/", "https://other.test", 404, "*"},
		{Access{Origins: []string{"*"}}, "OPTIONS", "http://any.test/", "https://other.test", 200, "*"},
		{strict, "GET", "http://DB.test:2379/", "https://app.test", 404, "https://app.test"},
		{strict, "GET", "http://[::1]:2379/", "https://other.test", 403, ""},
		{strict, "GET", "http://other.test/", "", 421, ""},
		{strict, "GET", "https://other.test/", "", 404, ""},
	} {
		request, response := httptest.NewRequest(c.method, c.url, nil), httptest.NewRecorder()
		request.Header.Set("Origin", c.origin)
		c.access.Guard(http.NotFoundHandler()).ServeHTTP(response, request)
		if allowed := response.Header().Get("Access-Control-Allow-Origin"); response.Code != c.code || allowed != c.allowed {
			t.Errorf("%+v: got %d, origin %q", c, response.Code, allowed)
		}
	}
}
