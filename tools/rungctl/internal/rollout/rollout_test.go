package rollout

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// healthyCluster is wholly on one release, and m1 leads it.
func healthyCluster(size int, at string) state {
	v := version.MustParse(at)
	s := state{&admin.Status{Quorum: true, ClusterVersion: v}}
	for i := 1; i <= size; i++ {
		s.Members = append(s.Members, admin.Member{
			ID: admin.ID(i), Name: fmt.Sprint("m", i), Role: admin.Follower,
			Reachable: true, Healthy: true, Settled: true, SafeToStop: size > 2,
			BinaryVersion: v, ClusterVersion: v, StorageVersion: v,
		})
	}
	s.Members[0].Role = admin.Leader
	return s
}

func stop(m *admin.Member) { m.Reachable, m.Healthy, m.Settled = false, false, false }

func TestPlans(t *testing.T) {
	tests := []struct {
		name, target string // no target means a restart
		keepHold     bool
		soak         time.Duration
		change       func(state)
		want         string // the first words of each step, or part of the error
	}{
		{name: "up", target: "3.7", want: "hold the, replace m2, replace m3, replace m1, finalize, with"},
		{name: "keeping the hold", target: "3.7", keepHold: true, want: "hold the, replace m2, replace m3, replace m1"},
		{name: "down", target: "3.4", want: "enable the, wait until, replace m2, replace m3, replace m1"},
		{name: "nothing to do", target: "3.6"},
		{name: "learner first", target: "3.7", keepHold: true, want: "replace m3, replace m2, replace m1", change: func(s state) {
			s.Held, s.Members[2].Role = true, admin.Learner
		}},
		{name: "back from a mixed state", target: "3.6", want: "hold the, replace m3, finalize, with", change: func(s state) {
			s.Members[2].BinaryVersion = version.MustParse("3.7")
		}},
		{name: "resumed with a member stopped", target: "3.7", want: "replace m3, replace m1, finalize, with", change: func(s state) {
			s.Held, s.Members[1].BinaryVersion = true, version.MustParse("3.7")
			stop(&s.Members[2])
		}},
		{name: "a member down at the start", target: "3.7", want: "error: m3 is not reachable", change: func(s state) { stop(&s.Members[2]) }},
		{name: "two members down", target: "3.7", want: "error: m2 is not reachable", change: func(s state) {
			s.Held = true
			stop(&s.Members[1])
			stop(&s.Members[2])
		}},
		{name: "a member down before it migrated", target: "3.6", want: "error: m3 is not reachable", change: func(s state) {
			s.Downgrading, s.Members[2].Migration = true, &admin.Migration{}
			stop(&s.Members[2])
		}},
		{name: "soaking", target: "3.7", soak: time.Minute, want: "hold the, replace m2, watch m2, replace m3, replace m1, watch the, finalize, with"},
		{name: "up within a series", target: "3.6.100", want: "hold the, replace m2, replace m3, replace m1, finalize, with"},
		{name: "down within a series", target: "3.6.0", want: "enable the, wait until, replace m2, replace m3, replace m1", change: func(s state) {
			*s.Status = *healthyCluster(3, "3.6.100").Status
		}},
		{name: "restart", want: "restart m2, restart m3, restart m1"},
		{name: "restart under a hold", want: "restart m2, restart m3, restart m1", change: func(s state) { s.Held = true }},
		{name: "restart with a member stopped", want: "restart m3, restart m2, restart m1", change: func(s state) { stop(&s.Members[2]) }},
		{name: "restart of a lone member", want: "hold the, restart m1, finalize, with", change: func(s state) { s.Members = s.Members[:1] }},
		{name: "another downgrade", target: "3.7", want: "error: a downgrade to 3.6 is in progress", change: func(s state) { s.Downgrading = true }},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := healthyCluster(3, "3.6")
			if test.change != nil {
				test.change(s)
			}
			p, err := makeRestartPlan(s, test.keepHold)
			if test.target != "" {
				p, err = makePlan(s, version.MustParse(test.target), test.keepHold)
			}
			var steps []string
			for _, step := range p.steps(test.soak) {
				steps = append(steps, strings.Join(strings.Fields(step)[:2], " "))
			}
			got := strings.Join(steps, ", ")
			if err != nil {
				got, _, _ = strings.Cut("error: "+err.Error(), ";")
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestStepsBackNeedOnlyAQuorum(t *testing.T) {
	five := healthyCluster(5, "3.7")
	stop(&five.Members[4])
	if five.healthyExcept(noMember) == nil || five.canSpare(2) != nil {
		t.Error("with one of five down, only a step back is allowed")
	}
	three := healthyCluster(3, "3.7")
	stop(&three.Members[2])
	three.Members[1].SafeToStop = false
	if three.canSpare(2) == nil || three.canSpare(3) != nil {
		t.Error("with one of three down, only that one may be restarted")
	}
	if err := healthyCluster(2, "3.7").canSpare(2); err != nil {
		t.Errorf("two healthy members: %v", err)
	}
}

func TestLeaseObserver(t *testing.T) {
	// Each case is the time left at intervals of two seconds.
	renewed := func(terms []uint64, ttls ...int64) bool {
		var o leaseObserver
		for i, ttl := range ttls {
			at := time.Unix(int64(2*i), 0)
			if o.renewed(ttlSample{lease: 1, term: terms[min(i, len(terms)-1)], ttl: ttl, asked: at, answered: at}) {
				return true
			}
		}
		return false
	}
	if !renewed([]uint64{1}, 4, 4) || !renewed([]uint64{1}, 4, 3, 4) {
		t.Error("a renewed lease seems dead")
	}
	if renewed([]uint64{1}, 4, 2, 0, 0) || renewed([]uint64{1, 2}, 2, 5, 3, 1) {
		t.Error("a lease that is running out seems alive")
	}
}

func TestShell(t *testing.T) {
	t.Chdir(t.TempDir())
	const name = `$(touch planted); "'`
	r := Replacement{Member: admin.Member{ID: 0xab, Name: name, PeerURLs: []string{"https://[::1]:2380"}}, From: "3.6", To: "3.7"}

	err := Shell(`echo "$RUNG_MEMBER_NAME|$RUNG_MEMBER_ID|$RUNG_MEMBER_HOST|$RUNG_FROM|$RUNG_TO"; exit 4`)(t.Context(), r)
	if want := "the command failed: exit status 4\n    " + name + "|ab|::1|3.6|3.7"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if _, err := os.Stat("planted"); err == nil {
		t.Error("the name was run")
	}

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := Shell("sleep 600; true")(ctx, r); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a hung command gave %v", err)
	}
}

func TestProgress(t *testing.T) {
	show := func(live bool) string {
		var out bytes.Buffer
		d, s := newProgress(&out, live), healthyCluster(1, "3.6")
		s.Members[0].Name = "a\x1bb"
		d.observed(s)
		d.observed(s)
		d.printf("Replacing")
		s.Members[0].BinaryVersion = version.MustParse("3.7")
		d.observed(s)
		d.close()
		return out.String()
	}
	const plain = `    "a\x1bb"  binary 3.6  cluster 3.6  storage 3.6
Replacing
    "a\x1bb"  binary 3.7.0  cluster 3.6  storage 3.6
`
	if got := show(false); got != plain {
		t.Errorf("got:\n%s", got)
	}
	const erase = "\x1b[3F\x1b[J"
	if got := show(true); strings.Count(got, "leader") != 4 || strings.Count(got, erase) != 4 || !strings.HasSuffix(got, erase) {
		t.Errorf("each table must be erased: %q", got)
	}
}

func TestVerifyChecksum(t *testing.T) {
	body := []byte("a database")
	sum := sha256.Sum256(body)
	whole := slices.Concat(body, sum[:])
	verify := func(file []byte) error { return verifyChecksum(bytes.NewReader(file), int64(len(file))) }
	if err := verify(whole); err != nil {
		t.Fatal(err)
	}
	for _, damaged := range [][]byte{nil, whole[1:], whole[:len(whole)-1]} {
		if verify(damaged) == nil {
			t.Errorf("accepted %q", damaged)
		}
	}
}
