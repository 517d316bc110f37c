package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/admin"
)

const smallQuota = 8 << 20

// inPlaceLimitSpecs run either side out of space.
func (s *suite) inPlaceLimitSpecs(from origin) {
	s.moveSpec(from, "can cut over again after going back under an alarm", nil, func(m *moving) {
		m.follow()
		m.step(admin.MoveCutover)
		setAlarm(m.fixture, pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE, noMember)
		m.step(admin.MoveBack)
		m.kv.put("on-etcd", "")
		m.eventually(func() string { return succeeds(m.ctl.run("status")) }).Should(haveLineWith("Next", "move cutover"))
		stay(m)
		gomega.Expect(m.kv.count("on-etcd")).To(gomega.Equal(1))
	}, withSize(1))

	s.moveSpec(from, "makes room on every node's etcd when that fills while it trails", nil, func(m *moving) {
		m.follow()
		m.step(admin.MoveCutover)
		// Rung's history is compacted, and etcd's is not.
		for range 4 {
			var last int64
			for range 10 {
				last = m.kv.put("large", incompressible(smallQuota/20))
			}
			m.nodes.awaitLevel()
			got(m.client().Compact(m.ctx(), last))
		}
		var logs string
		for _, member := range m.cluster.Members() {
			logs += member.Log()
		}
		gomega.Expect(logs).To(gomega.ContainSubstring("compacting and defragmenting"))
		m.step(admin.MoveBack)
		m.kv.put("on-etcd", "")
	}, withFlags(fmt.Sprint("--quota-backend-bytes=", smallQuota)))
}
