package concurrency

import (
	"bufio"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestJSONReachesEveryCallThroughGRPC(t *testing.T) {
	service, _ := newService(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	service.Register(server)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	defer serving.Wait()
	defer server.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer func() { _ = conn.Close() }()
	mux := runtime.NewServeMux()
	must(t, RegisterGateway(mux, conn))
	gateway := httptest.NewServer(mux)
	defer gateway.Close()

	const leader = `"leader":{"name":"ZQ==","key":"ZS8x","rev":"4","lease":"1"}`
	for _, step := range []struct {
		path, token, body string
		status            int
		want              string
	}{
		{"lock/lock", "", `{"name":"bA==","lease":26}`, 200, `"key":"bC8xYQ=="`},
		{"lock/unlock", "denied", `{"key":"bC8xYQ=="}`, 500, `"code":2,"message":"etcdserver:permissiondenied"`},
		{"lock/unlock", "", `{"key":"bC8xYQ=="}`, 200, `"revision":"3"`},
		{"lock/lock", "", `{"name":`, 400, `"code":3`},
		{"election/leader", "", ``, 500, `election:noleader`},
		{"election/campaign", "", `{"name":"ZQ==","lease":1}`, 200, leader},
		{"election/proclaim", "", `{` + leader + `,"value":"dg=="}`, 200, `"revision":"5"`},
		{"election/leader", "", `{"name":"ZQ=="}`, 200, `"value":"dg=="`},
		{"election/observe", "", `{"name":"ZQ=="}`, 200, `{"result":{"header"`},
		{"election/resign", "", `{` + leader + `}`, 200, `"revision":"6"`},
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, gateway.URL+"/v3/"+step.path, strings.NewReader(step.body))
		must(t, err)
		req.Header.Set("Authorization", step.token)
		resp, err := gateway.Client().Do(req)
		must(t, err)
		line, _ := bufio.NewReader(resp.Body).ReadString('\n')
		must(t, resp.Body.Close())
		// The JSON encoder adds spaces at random.
		if got := strings.ReplaceAll(line, " ", ""); resp.StatusCode != step.status || !strings.Contains(got, step.want) {
			t.Errorf("%s %s: got %d %s, want %d %s", step.path, step.body, resp.StatusCode, got, step.status, step.want)
		}
	}
}
