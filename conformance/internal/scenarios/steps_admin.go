package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// adminAPI calls the gRPC service that rungctl uses, without a process.
type adminAPI struct {
	*scope
	versions *versionSteps
}

// on returns the service behind rungctl, for polling and for steps that
// must not wait.
func (a *adminAPI) on(m *cluster.Member) *admin.Client {
	ginkgo.GinkgoHelper()
	return admin.NewClient(got(m.Client(a.ctx())).ActiveConnection())
}

// awaitStatus waits until the cluster's status, with a quorum behind it,
// satisfies a condition.
func (a *adminAPI) awaitStatus(what string, holds func(*admin.Status) bool) *admin.Status {
	ginkgo.GinkgoHelper()
	var status *admin.Status
	ctx := a.ctx()
	a.eventually(func() (err error) {
		status, err = admin.NewClient(a.client().ActiveConnection()).Status(ctx)
		if err == nil && (!status.Quorum || !holds(status)) {
			err = fmt.Errorf("the status is %+v", *status)
		}
		return err
	}).Should(gomega.Succeed(), "waiting for %s", what)
	return status
}

// awaitIdle waits until every member is healthy and has no step left to take,
// and then checks the version at which they rest.
func (a *adminAPI) awaitIdle(release cluster.Release) *admin.Status {
	ginkgo.GinkgoHelper()
	status := a.awaitStatus("the cluster to come to rest", func(s *admin.Status) bool {
		return !slices.ContainsFunc(s.Members, func(m admin.Member) bool { return !m.Healthy || !m.Settled })
	})
	a.versions.expectClusterAt(release)
	return status
}

// awaitVoters waits until the cluster has so many members, and all vote.
func (a *adminAPI) awaitVoters(n int) {
	ginkgo.GinkgoHelper()
	a.awaitStatus(fmt.Sprint(n, " voters"), func(s *admin.Status) bool {
		return len(s.Members) == n && !slices.ContainsFunc(s.Members, func(m admin.Member) bool {
			return m.Role != admin.Leader && m.Role != admin.Follower
		})
	})
}
