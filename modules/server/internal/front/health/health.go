// Package health serves /health, /livez, /readyz and /version in etcd's formats.
//
// Liveness never depends on other members. Readiness does, and fails at once
// when the member knows of no leader.
package health

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"
)

// defaultTimeout outlasts an election with the default timers, and is short enough
// for a probe to learn why it failed.
const defaultTimeout = 2500 * time.Millisecond

// Phase is the stage of a member's life.
type Phase int

// The phases, in order.
const (
	Starting Phase = iota // catching up; gRPC clients are not admitted yet
	Serving
	Draining
)

// Probes answers the health routes from a member's state. Every function must
// be set, be safe for concurrent use, and work in every phase.
type Probes struct {
	Phase     func() Phase
	HasLeader func() bool
	IsLearner func() bool
	// Alarms returns the alarms that are raised anywhere in the cluster.
	Alarms func() []etcdserverpb.AlarmType
	// SerializableRead reads local state, without checking permissions.
	SerializableRead func(context.Context) error
	// LinearizableRead passes a read barrier.
	LinearizableRead func(context.Context) error
	// ClientTLS and PeerTLS return the reasons for which new connections fail at a time.
	ClientTLS, PeerTLS func(time.Time) error
	// Timeout bounds each read. Zero means 2.5 s.
	Timeout time.Duration
	// Metrics may be nil.
	Metrics *Metrics
}

// Register adds /health, /livez and /readyz to mux.
func (p Probes) Register(mux *http.ServeMux) {
	if p.Timeout == 0 {
		p.Timeout = defaultTimeout
	}
	if p.Metrics == nil {
		p.Metrics = NewMetrics(nil)
	}
	mux.Handle("/health", getOnly(p.serveHealth))
	serializable := check{"serializable_read", p.readLocally}
	p.registerChecks(mux, "/livez", []check{serializable})
	p.registerChecks(mux, "/readyz", []check{
		{"data_corruption", p.checkCorruption},
		serializable,
		{"linearizable_read", p.readThroughQuorum},
		{"non_learner", p.checkVoter},
		{"serving", p.checkServing},
		{"certificates", p.checkCertificates},
	})
}

func (p Probes) serveHealth(w http.ResponseWriter, r *http.Request) {
	answer := struct {
		Health string `json:"health"`
		Reason string `json:"reason"`
	}{"true", p.whyUnhealthy(r)}
	code := http.StatusOK
	if answer.Reason != "" {
		answer.Health, code = "false", http.StatusServiceUnavailable
		p.Metrics.unhealthy.Inc()
	} else {
		p.Metrics.healthy.Inc()
	}
	writeJSON(w, code, "text/plain; charset=utf-8", answer)
}

func (p Probes) whyUnhealthy(r *http.Request) string {
	query := r.URL.Query()
	for _, alarm := range p.Alarms() {
		if !slices.Contains(query["exclude"], alarm.String()) {
			return "ALARM " + alarm.String()
		}
	}
	read := p.readLocally
	if query.Get("serializable") != "true" {
		switch phase := p.Phase(); {
		case phase == Draining:
			return "DRAINING"
		case !p.HasLeader():
			return "RAFT NO LEADER"
		case phase == Starting:
			return "STARTING"
		}
		read = p.readThroughQuorum
	}
	if err := read(r.Context()); err != nil {
		return "RANGE ERROR:" + err.Error()
	}
	return ""
}

func (p Probes) readLocally(ctx context.Context) error { return p.read(ctx, p.SerializableRead) }

func (p Probes) readThroughQuorum(ctx context.Context) error {
	if !p.HasLeader() {
		return rpctypes.ErrNoLeader
	}
	return p.read(ctx, p.LinearizableRead)
}

func (p Probes) read(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	err := read(ctx)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return rpctypes.ErrTimeout
	}
	return errors.New(status.Convert(err).Message())
}

func (p Probes) checkCorruption(context.Context) error {
	if slices.Contains(p.Alarms(), etcdserverpb.AlarmType_CORRUPT) {
		return errors.New("alarm activated: CORRUPT")
	}
	return nil
}

// checkCertificates lets the peers' TLS fail only a member that has no leader. Open links
// outlast their certificates, which often expire together, and a load balancer would
// otherwise drop every member of a cluster that still serves.
func (p Probes) checkCertificates(context.Context) error {
	now := time.Now()
	if p.HasLeader() {
		return p.ClientTLS(now)
	}
	return errors.Join(p.ClientTLS(now), p.PeerTLS(now))
}

func (p Probes) checkVoter(context.Context) error {
	if p.IsLearner() {
		return errors.New("not supported for learner")
	}
	return nil
}

func (p Probes) checkServing(context.Context) error {
	switch p.Phase() {
	case Starting:
		return errors.New("the member is catching up")
	case Draining:
		return errors.New("the member is shutting down")
	default:
		return nil
	}
}

// A check is one named condition of /livez or /readyz.
type check struct {
	name string
	run  func(context.Context) error
}

func (p Probes) registerChecks(mux *http.ServeMux, path string, checks []check) {
	mux.Handle(path, p.checksHandler(path, checks))
	for _, c := range checks {
		mux.Handle(path+"/"+c.name, p.checksHandler(path, []check{c}))
	}
}

func (p Probes) checksHandler(path string, checks []check) http.Handler {
	return getOnly(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		var report strings.Builder
		failed := false
		for _, c := range checks {
			if slices.Contains(query["exclude"], c.name) {
				continue
			}
			err := c.run(r.Context())
			p.Metrics.checked(path[1:], c.name, err)
			if err != nil {
				failed = true
				report.WriteString("[-]" + c.name + " failed: " + strings.ReplaceAll(err.Error(), "\n", "; ") + "\n")
			} else {
				report.WriteString("[+]" + c.name + " ok\n")
			}
		}
		if failed {
			http.Error(w, report.String(), http.StatusServiceUnavailable)
			return
		}
		if !query.Has("verbose") {
			report.Reset()
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write([]byte(report.String() + "ok\n"))
	})
}

func getOnly(serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, "Method Not Allowed", http.StatusMethodNotAllowed)
			return
		}
		serve(w, r)
	})
}

// writeJSON writes no final newline: scripts compare these bodies exactly.
func writeJSON[T any](w http.ResponseWriter, code int, contentType string, value T) {
	body, err := json.Marshal(value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(code)
	_, _ = w.Write(body)
}
