package scenarios

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/server/admin"
)

// The operator's tools: rungctl and the server's offline commands.

// changeSpecs hold every change of version to be safe, visible and reversible.
// They need rungctl and the four releases whose differences they know.
func (s *suite) changeSpecs() {
	for _, release := range []cluster.Release{v34, v35, v36, v37} {
		if s.Rungctl == "" || !slices.Contains(s.releases, release) {
			return
		}
	}
	ginkgo.Describe("catalogue:", s.catalogueSpecs)
	ginkgo.Describe("corruption:", s.corruptionSpecs)
	ginkgo.Describe("members:", s.memberSpecs)
	ginkgo.Describe("joining:", s.joinSpecs)
	ginkgo.Describe("hold:", s.holdSpecs)
	ginkgo.Describe("status:", s.statusSpecs)
	ginkgo.Describe("downgrade:", s.downgradeSpecs)
	ginkgo.Describe("killed leader:", s.killedLeaderSpecs)
	ginkgo.Describe("mixed releases:", s.mixedSpecs)
	ginkgo.Describe("offline:", s.offlineSpecs)
	ginkgo.Describe("backend change:", s.conversionSpecs)
	ginkgo.Describe("guides:", s.guideSpecs)
}

// succeeds requires exit status 0, and returns the output.
func succeeds(exit cluster.Exit) string {
	ginkgo.GinkgoHelper()
	gomega.Expect(exit.Code).To(gomega.Equal(0), "%s", exit)
	return exit.Output
}

// refuses requires exit status 1, and a line with all the words.
func refuses(exit cluster.Exit, words ...string) {
	ginkgo.GinkgoHelper()
	gomega.Expect(exit.Code).To(gomega.Equal(1), "%s", exit)
	gomega.Expect(exit.Output).To(haveLineWith(words...))
}

// decode reads the JSON document with which a tool's output begins.
func decode[T any](output string) (document T) {
	ginkgo.GinkgoHelper()
	gomega.Expect(json.NewDecoder(strings.NewReader(output)).Decode(&document)).To(gomega.Succeed(), output)
	return document
}

func (w *world) startCtl(args ...string) *cluster.Process {
	ginkgo.GinkgoHelper()
	ginkgo.By("running rungctl " + strings.Join(args, " "))
	args = slices.Concat(args, w.cluster.ClientFlags(), []string{"--command-timeout=30s", "--dial-timeout=30s"})
	return got(w.cluster.StartTool(cluster.Command{Path: w.Rungctl, Args: args}))
}

// ctl runs rungctl to its end.
func (w *world) ctl(args ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	return got(w.startCtl(args...).Wait(w.step()))
}

// preflight returns the verdict of a dry run that nothing blocks.
func (w *world) preflight(target cluster.Release) downgrade.Verdict {
	ginkgo.GinkgoHelper()
	return decode[downgrade.Verdict](succeeds(w.ctl("downgrade", string(target), "--dry-run", "-w", "json")))
}

// admin returns the service behind rungctl, for polling and for steps that
// must not wait.
func (w *world) admin(m *cluster.Member) *admin.Client {
	ginkgo.GinkgoHelper()
	return admin.NewClient(got(m.Client(w.step())).ActiveConnection())
}

// awaitStatus waits until the cluster's status, with a quorum behind it,
// satisfies a condition.
func (w *world) awaitStatus(what string, holds func(*admin.Status) bool) *admin.Status {
	ginkgo.GinkgoHelper()
	var status *admin.Status
	ctx := w.step()
	w.eventually(func() (err error) {
		status, err = admin.NewClient(w.client().ActiveConnection()).Status(ctx)
		if err == nil && (!status.Quorum || !holds(status)) {
			err = fmt.Errorf("the status is %+v", *status)
		}
		return err
	}).Should(gomega.Succeed(), "waiting for %s", what)
	return status
}

// awaitRest waits until every member is healthy and has no step left to take,
// and then checks the version at which they rest.
func (w *world) awaitRest(release cluster.Release) *admin.Status {
	ginkgo.GinkgoHelper()
	status := w.awaitStatus("the cluster to come to rest", func(s *admin.Status) bool {
		return !slices.ContainsFunc(s.Members, func(m admin.Member) bool { return !m.Healthy || !m.Settled })
	})
	w.expectClusterAt(release)
	return status
}

// offline runs a subcommand of the newest release on a member's directory.
func (w *world) offline(m *cluster.Member, subcommand string, flags ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	ginkgo.By(fmt.Sprintf("running rung %s %s on %s", subcommand, strings.Join(flags, " "), m))
	return got(m.Offline(w.step(), w.binary(w.newest()), append([]string{subcommand, "--data-dir", m.DataDir()}, flags...)...))
}

// inspection is part of what "rung inspect" prints.
type inspection struct {
	Storage   string `json:"storage_version"`
	Backend   string `json:"backend"`
	Consensus string `json:"consensus"`
	State     struct {
		Cluster string `json:"cluster_version"`
		Applied uint64 `json:"applied_index"`
	} `json:"state"`
	Log struct {
		Base         uint64 `json:"base_index"`
		OldestReader string `json:"oldest_reader"`
		TailReader   string `json:"unapplied_oldest_reader"`
	} `json:"log"`
}

func (w *world) inspect(m *cluster.Member) inspection {
	ginkgo.GinkgoHelper()
	return decode[inspection](succeeds(w.offline(m, "inspect", "-w", "json")))
}

// unchanged runs steps that must leave every byte of a stopped member as it is.
func unchanged(m *cluster.Member, steps func()) {
	ginkgo.GinkgoHelper()
	before := got(m.Fingerprint())
	steps()
	gomega.Expect(m.Fingerprint()).To(gomega.Equal(before), "the directory of %s has changed", m)
}

// expectRefusedOn starts a stopped member on a binary that must exit with the
// words and change nothing. The member keeps its own binary.
func (w *world) expectRefusedOn(m *cluster.Member, binary cluster.Binary, words ...string) {
	ginkgo.GinkgoHelper()
	own := m.Binary
	m.Binary = binary
	unchanged(m, func() { refuses(got(m.StartRefused(w.step())), words...) })
	m.Binary = own
}

// awaitTrip waits for a member to die at the step with which it was armed.
func (w *world) awaitTrip(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	exit := got(m.AwaitExit(w.step()))
	gomega.Expect(m.Tripped()).To(gomega.BeTrue(), "%s", exit)
}
