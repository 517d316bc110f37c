package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// earlierRolloutSpec does with rungctl what a user of the earlier build does on
// the day of a release, and takes it back. No request may fail.
func (s *suite) earlierRolloutSpec(p buildPair) {
	s.spec(fmt.Sprintf("fails no request in rollouts between %s", p), p.tags(), func(f *fixture) {
		earlier, current := earlierBinary(f, p.earlier), f.binary(p.current)
		f.setup.startLoaded(p.earlier, withBinary(earlier), withTLS, withAuth)
		if p.current == p.earlier {
			rollOutOnto(f, current, p.current, "--restart")
			rollOutOnto(f, earlier, p.earlier, "--restart")
		} else {
			rollOutOnto(f, current, p.current, "--to="+string(p.current))
			rollOutOnto(f, current, p.current, "--restart")
			rollOutOnto(f, earlier, p.earlier, "--to="+string(p.earlier))
		}
		f.check.finishPlanned()
	})
}

// rollOutOnto runs a rollout whose command installs the binary. It must ask for
// that binary's release, replace each member once, and leave the cluster settled.
func rollOutOnto(f *fixture, binary cluster.Binary, release cluster.Release, flag string) {
	ginkgo.GinkgoHelper()
	r := startRolloutWith(f, flag)
	var replaced []*cluster.Member
	for call := r.next(); call != nil; call = r.next() {
		gomega.Expect(cluster.ReleaseOf(string(call.to))).To(gomega.Equal(release))
		must(call.member.Stop(f.ctx()))
		call.member.Binary = binary
		must(call.member.Start())
		call.exit(0)
		replaced = append(replaced, call.member)
	}
	r.complete(0)
	gomega.Expect(replaced).To(gomega.ConsistOf(f.cluster.Members()))
	f.versions.expectAllAt(cluster.Settled(release))
	f.load.awaitTraffic()
}
