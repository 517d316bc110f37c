package join

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	// requestTimeout bounds every request but the download.
	requestTimeout = 10 * time.Second

	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second

	// maxDownloads is the number of failed downloads after which the fault is
	// taken to be this member's own.
	maxDownloads = 5
)

var errDownload = errors.New("download the snapshot")

// Joiner is a member with an empty data directory.
type Joiner struct {
	// Client must have no timeout of its own, which would cut a download short.
	Client *http.Client
	// Peers is every URL in --initial-cluster, and Self this member's
	// advertised peer URLs.
	Peers, Self []string
	Binary      version.Range
	// Consensus is empty to accept whatever the cluster uses.
	Consensus consensus.Name
	// Strict is --version-skew=none.
	Strict bool
	// Token is --initial-cluster-token, if the operator has chosen one.
	Token  string
	Logger *slog.Logger
}

// Join gets this member admitted, and gives stage the snapshot to store. Stage
// cleans up after its own errors, and may then be called again.
//
// While the cluster is unreachable or too old for this binary, Join asks again
// at random intervals, until ctx ends.
func (j Joiner) Join(ctx context.Context, stage func(Admission, io.Reader) error) (Admission, error) {
	self, peers, err := j.addresses()
	if err != nil {
		return Admission{}, err
	}
	if len(peers) == 0 {
		return Admission{}, refuse("--initial-cluster names no other member; use the value that `etcdctl member add` printed")
	}
	downloads := 0
	pauses := wake.Backoff(firstPause, longestPause)
	pauses.RandomizationFactor = 0.5
	for {
		for _, peer := range peers {
			admission, err := j.attempt(ctx, peer, self, stage)
			refused := errors.Is(err, ErrRefused)
			if errors.Is(err, errDownload) {
				// A peer that has restarted may not have applied the admission again.
				downloads, refused = downloads+1, false
			}
			switch {
			case err == nil, refused, downloads == maxDownloads:
				return admission, err
			case ctx.Err() != nil:
				return Admission{}, ctx.Err()
			}
			j.Logger.Warn("cannot join yet, and will ask again", "peer", peer, "reason", err)
		}
		if err := wake.Sleep(ctx, pauses.NextBackOff()); err != nil {
			return Admission{}, err
		}
	}
}

// addresses returns this member's URLs and the other members', normalized.
func (j Joiner) addresses() (self, peers []string, err error) {
	if self, err = membership.NormalizeURLs(j.Self); err != nil {
		return nil, nil, fmt.Errorf("--initial-advertise-peer-urls: %w", err)
	}
	if peers, err = membership.NormalizeURLs(j.Peers); err != nil {
		return nil, nil, fmt.Errorf("--initial-cluster: %w", err)
	}
	return self, slices.DeleteFunc(peers, func(u string) bool { return slices.Contains(self, u) }), nil
}

func (j Joiner) attempt(ctx context.Context, peer string, self []string, stage func(Admission, io.Reader) error) (Admission, error) {
	// The members come first: their route brings the peer up to date, so no
	// refusal rests on a stale version.
	r, err := fetch[memberList](ctx, j, http.MethodGet, peer+membersRoute, nil)
	if err != nil {
		return Admission{}, err
	}
	v, err := fetch[versions](ctx, j, http.MethodGet, peer+versionRoute, nil)
	if err != nil {
		return Admission{}, err
	}
	i := slices.IndexFunc(r.Members, func(m listedMember) bool { return slices.Equal(m.PeerURLs, self) })
	if i < 0 {
		i = slices.IndexFunc(r.Members, func(m listedMember) bool { return !m.Removed && sameAddresses(ctx, m.PeerURLs, self) })
	}
	if i < 0 {
		urls := strings.Join(self, ",")
		return Admission{}, refuse("no member has the peer URLs %s: first run `etcdctl member add NAME --peer-urls=%s`", urls, urls)
	}
	if r.Members[i].Started {
		return Admission{}, lostData(r.Members[i].ID)
	}
	a := admitRequest{ID: r.Members[i].ID, Binary: j.Binary, Strict: j.Strict, Consensus: j.Consensus}
	if err := v.check(a); err != nil {
		return Admission{}, err
	}
	body, err := json.Marshal(a)
	if err != nil {
		return Admission{}, err
	}
	admission, err := fetch[Admission](ctx, j, http.MethodPost, peer+admitRoute, body)
	if err != nil {
		return Admission{}, err
	}
	j.Logger.Info("admitted to the cluster; downloading a snapshot", "member", a.ID.String(), "peer", peer, "cluster_version", v.Cluster)
	if err := j.download(ctx, peer, admission, stage); err != nil {
		return Admission{}, fmt.Errorf("%w: %w", errDownload, err)
	}
	return admission, nil
}

func (j Joiner) download(ctx context.Context, peer string, a Admission, stage func(Admission, io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(stallTimeout, cancel)
	defer watchdog.Stop()
	body, err := j.open(ctx, http.MethodGet, peer+snapshotRoute+"?member="+a.MemberID.String(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return stage(a, watchedReader{body, watchdog})
}

// watchedReader runs a watchdog for as long as each read takes.
type watchedReader struct {
	r        io.Reader
	watchdog *time.Timer
}

func (w watchedReader) Read(b []byte) (int, error) {
	w.watchdog.Reset(stallTimeout)
	defer w.watchdog.Stop()
	return w.r.Read(b)
}

func fetch[Reply any](ctx context.Context, j Joiner, method, url string, request []byte) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := j.open(ctx, method, url, request)
	if err != nil {
		return reply, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(io.LimitReader(body, maxDocument)).Decode(&reply); err != nil {
		return reply, fmt.Errorf("decode the answer of %s: %w", url, err)
	}
	return reply, nil
}

// open returns the body of a successful answer, and any other as an error.
func (j Joiner) open(ctx context.Context, method, url string, request []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(request))
	if err != nil {
		return nil, err
	}
	resp, err := j.Client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
	text = bytes.TrimSpace(text)
	switch resp.StatusCode {
	case http.StatusConflict:
		return nil, refuse("%s", text)
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s is not a Rung peer URL; to take over from an etcd cluster, use --follow", req.URL.Host)
	default:
		return nil, fmt.Errorf("%s (%s)", text, resp.Status)
	}
}
