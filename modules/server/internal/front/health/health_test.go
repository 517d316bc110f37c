package health

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type state struct {
	phase                     Phase
	noLeader, learner, cutOff bool
	alarms                    []pb.AlarmType
	clientTLS, peerTLS        error
}

func (s state) answer(method, path string) *httptest.ResponseRecorder {
	mux := http.NewServeMux()
	Probes{
		Phase:            func() Phase { return s.phase },
		HasLeader:        func() bool { return !s.noLeader },
		IsLearner:        func() bool { return s.learner },
		Alarms:           func() []pb.AlarmType { return s.alarms },
		ClientTLS:        func(time.Time) error { return s.clientTLS },
		PeerTLS:          func(time.Time) error { return s.peerTLS },
		SerializableRead: func(context.Context) error { return nil },
		LinearizableRead: func(ctx context.Context) error {
			if s.cutOff {
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		},
		Timeout: time.Millisecond,
	}.Register(mux)
	mux.Handle("/version", VersionHandler(func() Versions { return Versions{Server: "3.7.0", Storage: "3.6.0"} }))
	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(method, path, nil))
	return response
}

func TestAnswers(t *testing.T) {
	const healthy = `{"health":"true","reason":""}`
	well, alone := state{phase: Serving}, state{phase: Serving, noLeader: true}
	full := state{phase: Serving, alarms: []pb.AlarmType{pb.AlarmType_NOSPACE}}
	expired := state{phase: Serving, clientTLS: errors.New("it has expired")}
	for _, c := range []struct {
		state state
		path  string
		code  int
		want  string // the whole body of a success, a part of that of a failure
	}{
		{well, "/health", 200, healthy},
		{well, "/livez", 200, "ok\n"},
		{well, "/readyz", 200, "ok\n"},
		{well, "/livez?verbose", 200, "[+]serializable_read ok\nok\n"},
		{well, "/version", 200, `{"etcdserver":"3.7.0","etcdcluster":"not_decided","storage":"3.6.0"}`},
		{well, "/readyz/unknown", 404, ""},
		{expired, "/readyz", 503, "[-]certificates failed: it has expired"},
		{state{phase: Serving, peerTLS: expired.clientTLS}, "/readyz", 200, "ok\n"},
		{state{phase: Serving, peerTLS: expired.clientTLS, noLeader: true}, "/readyz", 503, "[-]certificates failed: it has expired"},
		{expired, "/livez", 200, "ok\n"},
		{expired, "/health", 200, healthy},
		{alone, "/health", 503, `{"health":"false","reason":"RAFT NO LEADER"}`},
		{alone, "/health?serializable=true", 200, healthy},
		{alone, "/livez", 200, "ok\n"},
		{alone, "/readyz", 503, "[+]serializable_read ok\n[-]linearizable_read failed: etcdserver: no leader\n"},
		{alone, "/readyz?exclude=linearizable_read&exclude=unknown", 200, "ok\n"},
		{alone, "/readyz/non_learner", 200, "ok\n"},
		{full, "/health", 503, `"ALARM NOSPACE"`},
		{full, "/health?exclude=NOSPACE", 200, healthy},
		{full, "/readyz", 200, "ok\n"},
		{state{phase: Serving, alarms: []pb.AlarmType{pb.AlarmType_CORRUPT}}, "/readyz", 503, "[-]data_corruption"},
		{state{phase: Serving, learner: true}, "/readyz", 503, "[-]non_learner"},
		{state{phase: Serving, cutOff: true}, "/readyz", 503, "linearizable_read failed: etcdserver: request timed out"},
		{state{phase: Serving, cutOff: true}, "/health", 503, "RANGE ERROR:etcdserver: request timed out"},
		{state{phase: Starting}, "/health", 503, "STARTING"},
		{state{phase: Starting}, "/readyz", 503, "[-]serving"},
		{state{phase: Draining}, "/health", 503, "DRAINING"},
		{state{phase: Draining}, "/readyz", 503, "[-]serving"},
		{state{phase: Draining}, "/livez", 200, "ok\n"},
	} {
		response := c.state.answer("GET", c.path)
		got := response.Body.String()
		if response.Code != c.code || !strings.Contains(got, c.want) || (c.code == 200 && got != c.want) {
			t.Errorf("%+v: got %d %q", c, response.Code, got)
		}
	}
	if code := well.answer("HEAD", "/health").Code; code != http.StatusMethodNotAllowed {
		t.Errorf("HEAD gives %d", code)
	}
}
