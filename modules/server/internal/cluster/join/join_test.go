package join_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
)

const newcomer consensus.ID = 7

type snapshot struct{ consensus.Snapshot }

func (snapshot) WriteTo(w io.Writer) (int64, error) { return strings.NewReader("rows").WriteTo(w) }
func (snapshot) Close() error                       { return nil }

// serve starts member a of a cluster to which n has been added.
func serve(t *testing.T, binary string) (*membershiptest.Cluster, join.Joiner) {
	c := membershiptest.Running(t, binary, "a")
	c.Add(newcomer, "n")
	quiet := slog.New(slog.DiscardHandler)
	server := httptest.NewServer(join.NewHandler(join.HandlerConfig{
		Binary: membershiptest.Range("3.4", binary), Consensus: "one", Mark: "1:3.5.0", Members: c.Store, Proposer: c, Logger: quiet,
		Status:   func() consensus.Status { return consensus.Status{Leader: c.ID("a")} },
		History:  func() datadir.History { return datadir.History{1: "first"} },
		Barrier:  func(context.Context) error { return nil },
		Snapshot: func() (consensus.Snapshot, error) { return snapshot{}, nil },
	}))
	t.Cleanup(server.Close)
	return c, join.Joiner{
		Client: server.Client(), Peers: []string{server.URL}, Self: []string{membershiptest.URL("n")},
		Binary: membershiptest.Range("3.4", "3.7"), Logger: quiet,
	}
}

func stage(_ join.Admission, r io.Reader) error {
	if got, err := io.ReadAll(r); err != nil || string(got) != "rows" {
		return fmt.Errorf("downloaded %q: %w", got, err)
	}
	return nil
}

func TestJoinRepeatsAFailedDownload(t *testing.T) {
	c, j := serve(t, "3.5")
	attempts := 0
	got, err := j.Join(t.Context(), func(a join.Admission, r io.Reader) error {
		if attempts++; attempts == 1 {
			return io.ErrUnexpectedEOF
		}
		return stage(a, r)
	})
	want := join.Admission{ClusterID: c.Current().ClusterID, MemberID: newcomer, Consensus: "one", Mark: "1:3.5.0", History: datadir.History{1: "first"}}
	if err != nil || !reflect.DeepEqual(got, want) || !c.Current().Joined(newcomer) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestRefusalsNameTheWayOut(t *testing.T) {
	for want, spoil := range map[string]func(*membershiptest.Cluster, *join.Joiner){
		"`rungctl downgrade 3.4`": func(_ *membershiptest.Cluster, j *join.Joiner) { j.Binary = membershiptest.Range("3.4", "3.4") },
		"backup and restore":      func(_ *membershiptest.Cluster, j *join.Joiner) { j.Consensus = "other" },
		"etcdctl member add":      func(_ *membershiptest.Cluster, j *join.Joiner) { j.Self = []string{membershiptest.URL("x")} },
		"has already started":     func(c *membershiptest.Cluster, _ *join.Joiner) { c.Announce("n", "3.5") },
		"--version-skew=none": func(c *membershiptest.Cluster, j *join.Joiner) {
			c.Announce("a", "3.7")
			j.Strict, j.Binary = true, membershiptest.Range("3.4", "3.5")
		},
	} {
		c, j := serve(t, "3.5")
		spoil(c, &j)
		before := c.Current()
		if _, err := j.Join(t.Context(), stage); !errors.Is(err, join.ErrRefused) || !strings.Contains(err.Error(), want) || c.Current() != before {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}
}

type complaints chan string

func (c complaints) Write(b []byte) (int, error) {
	select {
	case c <- string(b):
	default:
	}
	return len(b), nil
}

func TestAJoinerThatIsTooNewWaitsForTheUpgrade(t *testing.T) {
	for _, strict := range []bool{false, true} {
		c, j := serve(t, "3.5")
		if j.Strict = strict; !strict {
			j.Binary = membershiptest.Range("3.6", "3.7")
		}
		log, done := make(complaints, 1), make(chan error, 1)
		j.Logger = slog.New(slog.NewTextHandler(log, nil))
		go func() {
			_, err := j.Join(t.Context(), stage)
			done <- err
		}()
		if line := <-log; !strings.Contains(line, "too new") || c.Current().Joined(newcomer) {
			t.Errorf("strict %t: it logged %s", strict, line)
		}
		c.Announce("a", "3.7")
		c.Promise("a")
		if err := <-done; err != nil {
			t.Errorf("strict %t: %v", strict, err)
		}
	}
}

func TestTheClusterChecksToo(t *testing.T) {
	c, j := serve(t, "3.5")
	for _, tc := range []struct{ method, route, body string }{
		{http.MethodPost, "admit", `{"id":"7","binary":{"oldest":"3.4.0","newest":"3.4.0"}}`},
		{http.MethodPost, "admit", `{"id":"8","binary":{"oldest":"3.4.0","newest":"3.7.0"}}`},
		{http.MethodPost, "admit", `{"id":"7"}`},
		{http.MethodPost, "admit", `{`},
		{http.MethodGet, "snapshot?member=7", ""},
		{http.MethodGet, "snapshot?member=" + c.ID("a").String(), ""},
	} {
		if code, text := request(t, j, tc.method, tc.route, tc.body); code != http.StatusConflict || c.Current().Joined(newcomer) {
			t.Errorf("%+v: got %d %s", tc, code, text)
		}
	}
}

func TestTheVersionRouteNeverChanges(t *testing.T) {
	_, j := serve(t, "3.5")
	const want = `{"cluster":"3.5.0","leader":"3.5.0","binary":{"oldest":"3.4.0","newest":"3.5.0"},"strict":false,"consensus":"one"}` + "\n"
	if _, got := request(t, j, http.MethodGet, "version", ""); got != want {
		t.Errorf("got %s", got)
	}
}

func request(t *testing.T, j join.Joiner, method, route, body string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, j.Peers[0]+join.Prefix+route, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := j.Client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	text, err := io.ReadAll(resp.Body)
	if err := errors.Join(err, resp.Body.Close()); err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(text)
}

func TestAFounderIsRefusedOnceAnotherClusterAnswers(t *testing.T) {
	c, j := serve(t, "3.5")
	cluster := c.Current().ClusterID
	if err := j.CheckFounded(t.Context(), cluster); err != nil {
		t.Errorf("a founder of the same cluster got %v", err)
	}
	if err := j.CheckFounded(t.Context(), cluster+1); !errors.Is(err, join.ErrRefused) || !strings.Contains(err.Error(), "has founded another") {
		t.Errorf("a founder of another cluster got %v", err)
	}
}

func TestAFounderThatLostItsDataIsRefused(t *testing.T) {
	c, j := serve(t, "3.5")
	cluster := c.Current().ClusterID
	if err := j.CheckFounder(t.Context(), cluster, newcomer); err != nil {
		t.Errorf("an unstarted member got %v", err)
	}
	// A restored cluster has other IDs than its members' flags give.
	for name, want := range map[string]string{"a": "already started", "n": "would found another", "x": "would found another"} {
		j := j
		j.Self = []string{membershiptest.URL(name)}
		if err := j.CheckFounder(t.Context(), cluster+1, 99); !errors.Is(err, join.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s, with the flags of another cluster, got %v", name, err)
		}
	}
	c.Must(membership.Remove(newcomer))
	for _, id := range []consensus.ID{c.ID("a"), newcomer} {
		if err := j.CheckFounder(t.Context(), cluster, id); !errors.Is(err, join.ErrRefused) {
			t.Errorf("member %s got %v", id, err)
		}
	}
}
