package passthrough

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(handler http.Handler, target string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, target, nil))
	return answer
}

func TestOnlyEtcdsPlainRoutesPassThrough(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		for target, want := range map[string]struct{ client, monitoring bool }{
			"/metrics": {true, true}, "/health?serializable=true": {true, true}, "/readyz/linearizable_read": {true, true},
			"/version": {true, false}, "/debug/pprof/": {true, false},
			"/v3/kv/range": {}, "/v3beta/kv/range": {}, "/v2/keys": {}, "/healthy": {}, "/debug/pprof/cmdline": {}, "/": {},
			"/health/../v3/kv/range": {}, "/health/%2e%2e/v3/kv/range": {}, "/v3/../health": {},
		} {
			passes := func(handler http.Handler) bool { return get(handler, target).Body.String() == b.etcd.token+target }
			if client, monitoring := passes(b.HTTP()), passes(b.Monitoring()); client != want.client || monitoring != want.monitoring {
				t.Errorf("%s passes on the client port: %v, and for monitoring: %v", target, client, monitoring)
			}
		}
		if variables := get(b.HTTP(), variablesRoute).Body.String(); variables != `{"memstats":{}}` {
			t.Errorf("the variables are %s", variables)
		}
		if origins := get(b.HTTP(), "/version").Header().Values("Access-Control-Allow-Origin"); len(origins) > 0 {
			t.Errorf("etcd's CORS header came through: %q", origins)
		}
	})
}

func TestHTTPFollowsTheSwitch(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		client, monitoring := b.HTTP(), b.Monitoring()
		b.etcd.kill()
		if answer := get(monitoring, "/health"); answer.Code != http.StatusServiceUnavailable || !strings.Contains(answer.Body.String(), etcdDown) {
			t.Errorf("with etcd down, got %d %s", answer.Code, answer.Body)
		}
		b.flip()
		if page := get(client, "/health").Body.String(); page != b.rung.token+"/health" || get(monitoring, "/health").Code != http.StatusNotFound {
			t.Errorf("the own handlers were not used, or were mixed up: %s", page)
		}
	})
}
