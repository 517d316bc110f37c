package scenarios

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/internal/cluster"
)

// The releases that differ. The specs state the catalogue again, so that a
// change to a shipped row fails them.
const (
	v34    cluster.Release = "3.4"
	v35    cluster.Release = "3.5"
	v36    cluster.Release = "3.6"
	v37    cluster.Release = "3.7.0"
	v37100 cluster.Release = "3.7.100"
	v37200 cluster.Release = "3.7.200"
)

// storedSince gives the release of each stored form, by its name in a dry run.
var storedSince = map[string]cluster.Release{
	"leases.time_left":           v35,
	"hashes":                     v36,
	"history.compressed_payload": v37,
	"keys.recent":                v37200,
}

// removedFlags maps each flag that only 3.4 takes to its replacement.
var removedFlags = map[string]string{
	"--log-output=stderr":             "--log-outputs",
	"--logger=capnslog":               "--logger=zap",
	"--log-package-levels=mvcc=DEBUG": "--log-level",
}

func reaches(release, since cluster.Release) bool { return release.Compare(since) >= 0 }

func (s *suite) catalogueSpecs() {
	for _, release := range s.releases {
		s.spec(fmt.Sprintf("gives %s its own calls, stored forms, flags, routes and metrics", release), tags(Quick), func(f *fixture) {
			m := f.setup.start(release, withSize(1), withEagerCheckpoints()).Members()[0]
			expectCalls(f, m, release)
			expectRoutes(f, m, release)
			useStoredForms(f)
			awaitStoredForms(f, release)

			must(m.Stop(f.ctx()))
			// Of all the features, only checkpoints are a command in the log.
			oldestReader := map[bool]cluster.Release{false: v34, true: v35}[reaches(release, v35)]
			gomega.Expect(cluster.ReleaseOf(f.offline.inspect(m).Log.OldestReader)).To(gomega.Equal(oldestReader))
			expectFlags(f, m, release == v34)
		})

		s.spec(fmt.Sprintf("resumes a lease after a restart from what %s records", release), nil, func(f *fixture) {
			f.setup.start(release, withEagerCheckpoints())
			id := f.kv.leaseWithoutRenewal("leased", longTTL)
			timeLeft := func() int64 { return got(f.client().TimeToLive(f.ctx(), id)).TTL }
			f.eventually(timeLeft).Should(gomega.BeNumerically("<", longTTL-4))
			if reaches(release, v35) {
				// Nothing else writes, so further entries are later checkpoints.
				m := f.leader()
				applied := func() uint64 { return got(m.Status(f.ctx())).RaftAppliedIndex }
				f.eventually(applied).Should(gomega.BeNumerically(">", applied()+3))
			}

			f.cluster.Kill()
			restarted := time.Now()
			must(f.cluster.Start(f.ctx()))
			used := longTTL - timeLeft()
			if reaches(release, v35) {
				gomega.Expect(used).To(gomega.BeNumerically(">=", 3))
			} else {
				gomega.Expect(used).To(gomega.BeNumerically("<=", time.Since(restarted).Seconds()+1))
			}
			f.check.finish()
		})
	}

	s.spec("switches features by the cluster version, and flags and routes by the binary", tags(Quick), func(f *fixture) {
		members := f.setup.start(s.newest(), withEagerCheckpoints()).Members()
		succeeds(f.ctl.run("hold"))
		for _, release := range slices.Backward(s.releases) {
			succeeds(f.ctl.run("downgrade", string(release)))
			succeeds(f.ctl.run("downgrade", "--cancel"))
			for _, m := range members {
				expectCalls(f, m, release)
			}
			useStoredForms(f)
			awaitStoredForms(f, release)
		}
		expectRoutes(f, members[0], s.newest())

		before := f.check.state()
		succeeds(f.ctl.run("finalize"))
		f.check.expectState(before)
		expectCalls(f, members[0], s.newest())
	})
}

// expectCalls checks which of the newer calls a member answers at a cluster
// version. A refusal has the code on which clients fall back.
func expectCalls(f *fixture, m *cluster.Member, at cluster.Release) {
	ginkgo.GinkgoHelper()
	expect := func(call string, since cluster.Release, err error) {
		ginkgo.GinkgoHelper()
		if reaches(at, since) {
			must(err)
			return
		}
		gomega.Expect(status.Code(err)).To(gomega.Equal(codes.Unimplemented), "%s on %s at %s: %v", call, m, at, err)
		gomega.Expect(err.Error()).To(haveLineWith(call, "needs cluster version "+string(since)))
	}
	client := got(m.Client(f.ctx()))
	_, err := client.AuthStatus(f.ctx())
	expect("AuthStatus", v35, err)

	got(client.Put(f.ctx(), "streamed", string(at)))
	stream := got(etcdserverpb.NewKVClient(client.ActiveConnection()).RangeStream(f.ctx(), &etcdserverpb.RangeRequest{Key: []byte("streamed")}))
	chunk, err := stream.Recv()
	expect("RangeStream", v37, err)
	if err == nil {
		gomega.Expect(chunk.RangeResponse.Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", []byte(at))))
	}
}

// expectRoutes checks the two routes and the metric that 3.5 removes, beside
// their successors, which all releases have.
func expectRoutes(f *fixture, m *cluster.Member, binary cluster.Release) {
	ginkgo.GinkgoHelper()
	legacy := binary == v34
	send := func(method, path, body string) int {
		request := got(http.NewRequestWithContext(f.ctx(), method, m.ClientURL()+path, strings.NewReader(body)))
		response := got(f.cluster.HTTPClient().Do(request))
		must(response.Body.Close())
		return response.StatusCode
	}
	answer := func(served bool) gomega.OmegaMatcher {
		if served {
			return gomega.BeElementOf(http.StatusOK, http.StatusNoContent)
		}
		return gomega.Equal(http.StatusNotFound)
	}
	gomega.Expect(send(http.MethodPost, "/v3/kv/range", `{"key":"YQ=="}`)).To(gomega.Equal(http.StatusOK))
	gomega.Expect(send(http.MethodPost, "/v3beta/kv/range", `{"key":"YQ=="}`)).To(answer(legacy || reaches(binary, v37200)))
	gomega.Expect(send(http.MethodPut, "/config/local/log", `{"Level":"INFO"}`)).To(answer(legacy))

	gomega.Expect(m.Metric(f.ctx(), "etcd_mvcc_db_total_size_in_bytes")).To(gomega.BeNumerically(">", 0))
	size, err := m.Metric(f.ctx(), "etcd_debugging_mvcc_db_total_size_in_bytes")
	if legacy {
		gomega.Expect(size, err).To(gomega.BeNumerically(">", 0))
	} else {
		gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring("has no metric")))
	}
}

// expectFlags starts a stopped member with the flags that only 3.4 takes.
func expectFlags(f *fixture, m *cluster.Member, legacy bool) {
	ginkgo.GinkgoHelper()
	for flag, replacement := range removedFlags {
		if legacy {
			m.Flags = append(m.Flags, flag)
			continue
		}
		m.Flags = []string{flag}
		exit := got(m.StartRefused(f.ctx()))
		name, _, _ := strings.Cut(flag, "=")
		gomega.Expect(exit.Code).To(gomega.BeNumerically(">", 0), "%s", exit)
		gomega.Expect(exit.Output).To(haveLineWith(name, "removed in release 3.5", "use "+replacement))
	}
	if legacy {
		f.members.restart(m)
		gomega.Expect(m.Log()).To(gomega.MatchRegexp(`(?m)^[\d-]+ [\d:.]+ I \| `), "no line has capnslog's shape")
	}
}

// useStoredForms gives the cluster cause to write every stored form that its
// version has. It needs withEagerCheckpoints.
func useStoredForms(f *fixture) {
	ginkgo.GinkgoHelper()
	f.kv.leaseWithoutRenewal("leased", longTTL)
	f.kv.fill(10)
	for range 2 {
		got(f.client().Put(f.ctx(), "changed", "again"))
	}
	f.kv.compact()
}

// awaitStoredForms waits until every member holds rows in exactly the newer
// forms of a release, as a dry run of the longest downgrade finds them.
func awaitStoredForms(f *fixture, release cluster.Release) {
	ginkgo.GinkgoHelper()
	var want []string
	for form, since := range storedSince {
		if reaches(release, since) {
			want = append(want, form)
		}
	}
	f.eventually(func(g gomega.Gomega) {
		verdict := got(f.admin.on(f.cluster.Running()[0]).Preflight(f.ctx(), string(f.oldest())))
		g.Expect(cluster.ReleaseOf(verdict.From.String())).To(gomega.Equal(release))
		for _, m := range verdict.Members {
			var held []string
			for _, step := range m.Steps {
				if step.Changed.Rows > 0 {
					held = append(held, step.Subject)
				}
			}
			g.Expect(held).To(gomega.ConsistOf(want), "member %s", m.Name)
		}
	}).Should(gomega.Succeed())
}
