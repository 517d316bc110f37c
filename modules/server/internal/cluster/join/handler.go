package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// stallTimeout is how long a download may make no progress.
const stallTimeout = 30 * time.Second

// HandlerConfig is what a member needs to admit others. Every field is required.
type HandlerConfig struct {
	Binary    version.Range
	Consensus consensus.Name
	// Strict is --version-skew=none.
	Strict bool
	// Token is --initial-cluster-token.
	Token    string
	Mark     datadir.Mark
	History  func() datadir.History
	Members  *membership.Store
	Proposer membership.Proposer
	Status   func() consensus.Status
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	// Snapshot captures the committed state.
	Snapshot func() (consensus.Snapshot, error)
	Logger   *slog.Logger
}

type handler struct {
	HandlerConfig
	// downloads has, for each member admitted here, the time by which it must ask for its snapshot.
	downloads *sync.Map
}

// NewHandler returns the routes under [Prefix].
func NewHandler(cfg HandlerConfig) http.Handler {
	h := handler{cfg, new(sync.Map)}
	mux := http.NewServeMux()
	mux.Handle("GET "+versionRoute, document(func(*http.Request) (versions, error) { return h.versions(), nil }))
	mux.Handle("GET "+membersRoute, document(h.members))
	mux.Handle("POST "+admitRoute, document(h.admit))
	mux.HandleFunc("GET "+snapshotRoute, h.snapshot)
	return mux
}

func document[Reply any](serve func(*http.Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := serve(r)
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply)
	}
}

// fail answers 409 for a refusal and 503 for "not yet", in plain words.
func fail(w http.ResponseWriter, err error) {
	code := http.StatusServiceUnavailable
	if errors.Is(err, ErrRefused) {
		code = http.StatusConflict
	}
	http.Error(w, strings.TrimPrefix(err.Error(), ErrRefused.Error()+": "), code)
}

func (h handler) versions() versions {
	state := h.Members.Current().Version
	leader, _ := state.Member(h.Status().Leader)
	return versions{Cluster: state.Cluster, Leader: leader.Range.Newest, Binary: h.Binary, Strict: h.Strict, Consensus: h.Consensus}
}

// members is linearizable unless the query says "stale".
func (h handler) members(r *http.Request) (memberList, error) {
	if !r.URL.Query().Has("stale") {
		if err := h.Barrier(r.Context()); err != nil {
			return memberList{}, err
		}
	}
	state := h.Members.Current()
	reply := memberList{ClusterID: state.ClusterID, Token: tokenDigest(h.Token)}
	for _, m := range state.Members {
		reply.Members = append(reply.Members, listedMember{ID: m.ID, PeerURLs: m.PeerURLs, Started: m.Started})
	}
	for _, m := range state.Removed {
		reply.Members = append(reply.Members, listedMember{ID: m.ID, Removed: true})
	}
	return reply, nil
}

func (h handler) admit(r *http.Request) (Admission, error) {
	var a admitRequest
	if err := json.NewDecoder(io.LimitReader(r.Body, maxDocument)).Decode(&a); err != nil || !a.Binary.Valid() {
		return Admission{}, refuse("the request is malformed")
	}
	if err := h.versions().check(a); err != nil {
		return Admission{}, err
	}
	_, err := h.Members.Current().Propose(r.Context(), h.Proposer, membership.Join(a.ID, a.Binary))
	switch {
	case errors.Is(err, membership.ErrStarted):
		return Admission{}, lostData(a.ID)
	case errors.Is(err, rpctypes.ErrGRPCMemberNotFound):
		return Admission{}, refuse("%s is not a member: add it with `etcdctl member add`", a.ID)
	case err != nil:
		// If the cluster has just risen, the next attempt is told so.
		return Admission{}, err
	}
	state := h.Members.Current()
	if !state.Joined(a.ID) {
		return Admission{}, fmt.Errorf("this binary serves %s, too new for the cluster version %s: it joins once the other members are upgraded",
			a.Binary, state.Version.Cluster)
	}
	h.downloads.Store(a.ID, time.Now().Add(stallTimeout))
	h.Logger.Info("admitted a new member", "member", a.ID.String(), "release", a.Binary.Newest)
	return Admission{ClusterID: state.ClusterID, MemberID: a.ID, Consensus: h.Consensus, Mark: h.Mark, History: h.History()}, nil
}

// snapshot serves only a member that is admitted and has not started. The
// joiner asks the member that admitted it, which has committed that command.
// It asks at once, and is admitted again before each attempt, so an admission is
// good for one download. Whoever can only make a GET, as through a proxy, gets none.
func (h handler) snapshot(w http.ResponseWriter, r *http.Request) {
	number, err := strconv.ParseUint(r.URL.Query().Get("member"), 16, 64)
	id, state := consensus.ID(number), h.Members.Current()
	if m, _ := state.Member(id); err != nil || m.Started || !state.Joined(id) {
		fail(w, refuse("no member with that ID is waiting for a snapshot"))
		return
	}
	if deadline, admitted := h.downloads.LoadAndDelete(id); !admitted || time.Now().After(deadline.(time.Time)) {
		fail(w, errors.New("a snapshot is sent once, just after its member is admitted"))
		return
	}
	snapshot, err := h.Snapshot()
	if err != nil {
		fail(w, err)
		return
	}
	defer func() { _ = snapshot.Close() }()
	w.Header().Set("Content-Type", "application/octet-stream")
	// The stream marks its own end, so the joiner notices one that is cut short.
	if _, err := snapshot.WriteTo(deadlineWriter{w}); err != nil {
		h.Logger.Warn("could not send a snapshot to a new member", "member", id.String(), "error", err)
	}
}

// deadlineWriter keeps a stalled joiner from pinning a snapshot.
type deadlineWriter struct{ w http.ResponseWriter }

func (p deadlineWriter) Write(b []byte) (int, error) {
	_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(stallTimeout))
	return p.w.Write(b)
}
