// Package scenarios holds the conformance specs. They drive real server
// processes through changes of version and faults, under checked load, and end
// with all members in agreement. No spec names an engine.
//
// One call registers them all for a [Subject]:
//
//	func TestConformance(t *testing.T) {
//		scenarios.Register(scenarios.Subject{Name: "mine", Binaries: "bin", Backend: "mine"})
//		gomega.RegisterFailHandler(ginkgo.Fail)
//		ginkgo.RunSpecs(t, "Conformance")
//	}
//
// Every spec has its own directory, ports and processes, so any may run in
// parallel with any other.
//
// To add specs, write a method of suite that calls suite.spec, and list it in
// Register. A spec's body gets a fixture, whose steps fail the spec on an error.
package scenarios

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/internal/cluster"
)

// Subject is a server under test: one column of the report.
type Subject struct {
	Name string
	// Binaries holds the releases to test. Specs that need a release, or a
	// special build, that is missing are left out.
	Binaries cluster.Binaries
	// Backend and Consensus are passed to the server unless they are empty.
	Backend   string
	Consensus string
	// OtherBackend enables the specs that mix it with Backend.
	OtherBackend string
	// OtherConsensus, if set, is the module of the Rung cluster that a move starts from.
	OtherConsensus string
	// Rungctl is the path of rungctl, and enables the specs that use it.
	Rungctl string
	// Earlier holds the releases as an earlier commit built them, and enables
	// the specs that roll between the two builds.
	Earlier cluster.Binaries
	// EtcdBinaries holds real etcd, and enables the specs that start it on the
	// subject's data, or move from it.
	EtcdBinaries cluster.Binaries
	// MinIO and Rclone are the paths of those programs, and each enables the specs that back up to it.
	MinIO, Rclone string
	// Control says that the binaries are etcd. It gets only the specs labelled
	// [Etcd], and is not held to Rung's further promises.
	Control bool
	// Seeds adds a fault plan for each, labelled [Plans].
	Seeds []uint64
	// Reports is where failed specs keep their logs (default "reports").
	Reports string
}

// Labels for Ginkgo's filter. A spec is also labelled with its backend, its
// consensus module, and its pair of releases, as in "3.4-to-3.7.0".
const (
	// Quick marks the subset that runs on every change.
	Quick = "quick"
	// Etcd marks specs that use only etcd's API and flags.
	Etcd = "etcd"
	// Control marks specs that run on etcd itself.
	Control = "control"
)

// Register adds every spec that applies to the subject to Ginkgo's tree.
func Register(subject Subject) {
	subject.Reports = cmp.Or(subject.Reports, "reports")
	s := &suite{Subject: subject, releases: subject.Binaries.Releases()}
	if subject.Control {
		// Earlier releases of etcd have no storage version, and cannot downgrade.
		s.releases = slices.DeleteFunc(s.releases, func(r cluster.Release) bool { return r.Compare("3.6") < 0 })
	}
	own := tags(subject.Backend, subject.Consensus, when(subject.Control, Control))

	ginkgo.Describe(subject.Name, own, func() {
		if len(s.releases) == 0 {
			ginkgo.It("has binaries", tags(Quick), func() {
				ginkgo.Fail(fmt.Sprintf("%s holds no server such as 3.7/rung: build them first", subject.Binaries))
			})
			return
		}
		ginkgo.Describe("versions:", s.versionSpecs)
		ginkgo.Describe("planned stops:", s.plannedSpecs)
		ginkgo.Describe("socket activation:", s.activationSpecs)
		ginkgo.Describe("recovery:", s.recoverySpecs)
		ginkgo.Describe("safeguards:", s.safetySpecs)
		ginkgo.Describe("disks:", s.diskSpecs)
		ginkgo.Describe("damage:", s.damageSpecs)
		ginkgo.Describe("fault plans:", s.planSpecs)
		ginkgo.Describe("rollout:", s.rolloutSpecs)
		ginkgo.Describe("earlier build:", s.earlierBuildSpecs)
		s.versionChangeSpecs()
		s.dropInSpecs()
	})
}

// suite registers specs for one subject.
type suite struct {
	Subject
	releases []cluster.Release // oldest first
}

// specTimeout is far above any spec's time, even on a crowded machine.
const specTimeout = 5 * time.Minute

// spec registers one spec, unless the subject is etcd and the spec is not for it.
func (s *suite) spec(text string, labels ginkgo.Labels, body func(*fixture)) {
	if s.Control && !slices.Contains(labels, Etcd) {
		return
	}
	ginkgo.It(text, labels, ginkgo.Offset(1), ginkgo.SpecTimeout(specTimeout), func(ctx ginkgo.SpecContext) {
		body(newFixture(ctx, s))
	})
}

// tags makes labels of the names that are not empty.
func tags(names ...string) ginkgo.Labels {
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// when returns the label, or nothing, for tags.
func when(applies bool, label string) string {
	if applies {
		return label
	}
	return ""
}

func (s *suite) oldest() cluster.Release { return s.releases[0] }

func (s *suite) newest() cluster.Release { return s.releases[len(s.releases)-1] }

// pair is two of the subject's releases.
type pair struct {
	older, newer cluster.Release
	// adjacent pairs are the only ones between which etcd moves.
	adjacent bool
	// widest spans all the releases.
	widest bool
	// quick pairs are the widest and the two newest.
	quick bool
}

// pairs returns every pair. It is empty if the subject has only one release.
func (s *suite) pairs() []pair {
	var pairs []pair
	for i, older := range s.releases {
		for j, newer := range s.releases[i+1:] {
			p := pair{older: older, newer: newer, adjacent: j == 0, widest: i == 0 && newer == s.newest()}
			p.quick = p.widest || (p.adjacent && newer == s.newest())
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// up and down are the labels of the pair's two directions.
func (p pair) up() string   { return fmt.Sprintf("%s-to-%s", p.older, p.newer) }
func (p pair) down() string { return fmt.Sprintf("%s-to-%s", p.newer, p.older) }
