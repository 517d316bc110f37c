package scenarios

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

func (s *suite) anonymousSpecs() {
	s.spec("shows a caller with no login neither the members nor the status", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withAuth)
		lease := f.kv.leaseWithoutRenewal("leased", longTTL)
		got(f.client().MemberList(f.ctx()))
		anonymous, ctx := f.dial(clientv3.Config{Endpoints: []string{m.ClientURL()}}), f.ctx()
		service := admin.NewClient(anonymous.ActiveConnection())
		withPassword := admin.WithPassword(ctx, cluster.RootUser, cluster.RootPassword)
		for call, err := range map[string]error{
			"MemberList": errorOf(anonymous.MemberList(ctx)), "serializable MemberList": errorOf(anonymous.MemberList(ctx, clientv3.WithSerializable())),
			"AlarmList": errorOf(anonymous.AlarmList(ctx)), "Compact": errorOf(anonymous.Compact(ctx, 2)),
			"Alarm": errorOf(anonymous.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: m.ID(), Alarm: pb.AlarmType_NOSPACE})),
			"Grant": errorOf(anonymous.Grant(ctx, longTTL)), "Revoke": errorOf(anonymous.Revoke(ctx, lease)),
			"Leases": errorOf(anonymous.Leases(ctx)), "TimeToLive": errorOf(anonymous.TimeToLive(ctx, lease)),
			"KeepAlive": errorOf(anonymous.KeepAliveOnce(ctx, lease)), "Status": errorOf(anonymous.Status(ctx, m.ClientURL())),
			"HashKV": errorOf(anonymous.HashKV(ctx, m.ClientURL(), 0)), "Defragment": errorOf(anonymous.Defragment(ctx, m.ClientURL())),
			"admin's Status": errorOf(service.Status(ctx)), "Preflight": errorOf(service.Preflight(ctx, string(s.oldest()))),
			"Hold": service.Hold(ctx), "Finalize": service.Finalize(ctx), "CancelDowngrade": service.CancelDowngrade(ctx),
			"Move":                 errorOf(service.Move(ctx, admin.MoveRequest{Step: admin.MoveCutover, DryRun: true})),
			"Hold with a password": service.Hold(withPassword),
		} {
			gomega.Expect(rpctypes.Error(err)).To(gomega.MatchError(rpctypes.ErrUserEmpty), call)
		}
		metrics := f.http.expectPage(m.ClientURL()+"/metrics", http.StatusOK)
		gomega.Expect(metrics).To(gomega.ContainSubstring("rung_member_info"))
		gomega.Expect(metrics).NotTo(gomega.Or(gomega.ContainSubstring(`"`+m.Name+`"`), gomega.ContainSubstring(m.PeerURL())))

		m.Flags = []string{"--member-list-auth=false"}
		f.members.restart(m)
		gomega.Expect(m.Log()).To(haveLineWith("--member-list-auth=false", "anyone"))
		got(anonymous.MemberList(f.ctx()))
	})

	s.spec("lets only root change the log level", nil, func(f *fixture) {
		if s.oldest().Compare("3.5") >= 0 {
			ginkgo.Skip("only 3.4 has the route")
		}
		m := f.setup.start(s.oldest(), withSize(1), withAuth).Members()[0]
		addAlice(f)
		as := func(token string) int {
			return statusOf(f, http.MethodPut, m.ClientURL()+"/config/local/log", `{"Level":"ERROR"}`, http.Header{"Authorization": {token}})
		}
		gomega.Expect(as("")).To(gomega.Equal(http.StatusForbidden))
		gomega.Expect(as(got(f.client().Authenticate(f.ctx(), "alice", alicePassword)).Token)).To(gomega.Equal(http.StatusForbidden))
		gomega.Expect(as(got(f.client().Authenticate(f.ctx(), cluster.RootUser, cluster.RootPassword)).Token)).To(gomega.Equal(http.StatusNoContent))
	})

	s.spec("refuses the pages of other sites unless --cors lists them", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		page := http.Header{"Origin": {"https://other.test"}, "Content-Type": {"text/plain"}}
		put := func() int { return statusOf(f, http.MethodPost, m.ClientURL()+"/v3/kv/put", `{"key":"aw=="}`, page) }
		gomega.Expect(put()).To(gomega.Equal(http.StatusForbidden))
		gomega.Expect(statusOf(f, http.MethodGet, m.ClientURL()+"/metrics", "", page)).To(gomega.Equal(http.StatusForbidden))
		gomega.Expect(got(f.client().Get(f.ctx(), "k")).Kvs).To(gomega.BeEmpty())

		m.Flags = []string{"--cors=*"}
		f.members.restart(m)
		gomega.Expect(put()).To(gomega.Equal(http.StatusOK))
		gomega.Expect(statusOf(f, http.MethodGet, m.PeerURL()+"/version", "", page)).To(gomega.Equal(http.StatusForbidden))
	})

	if s.Rungctl != "" {
		s.rungctlLoginSpec()
	}
}

func (s *suite) rungctlLoginSpec() {
	s.spec("gives rungctl the status for a password, also without a quorum, and a rollout only to root", nil, func(f *fixture) {
		f.setup.start(s.newest(), withAuth)
		addAlice(f)
		members := f.leaderLast()
		rungctl := func(args ...string) cluster.Exit {
			args = slices.Concat(args, []string{"--endpoints=" + members[0].ClientURL(), "--command-timeout=1m"})
			return got(f.cluster.RunTool(f.ctx(), cluster.Command{Path: s.Rungctl, Args: args}))
		}
		const alice, patient = "--user=alice:" + alicePassword, "--dial-timeout=1m"
		root := "--user=" + cluster.RootUser + ":" + cluster.RootPassword
		refuses(rungctl("status", patient), "give a --user")
		refuses(rungctl("rollout", "--restart", "--dry-run", alice, patient), "root role")
		refuses(rungctl("rollout", "--restart", "--dry-run", root, patient, "--backup-dir="+filepath.Join(s.Rungctl, "backups")), "--backup-dir")

		members[1].Kill()
		members[2].Kill()
		status := decode[admin.Status](succeeds(rungctl("status", "-w", "json", alice)))
		gomega.Expect(status).To(gomega.And(gomega.HaveField("Quorum", false), gomega.HaveField("Members", gomega.HaveLen(3))))
		refuses(rungctl("status", "--user=alice:wrong"), "authentication failed")
		refuses(rungctl("status"), "give a --user")
	})
}

// statusOf makes an HTTP request, and returns the status of its answer.
func statusOf(f *fixture, method, url, body string, header http.Header) int {
	ginkgo.GinkgoHelper()
	request := got(http.NewRequestWithContext(f.ctx(), method, url, strings.NewReader(body)))
	request.Header = header
	response := got(f.cluster.HTTPClient().Do(request))
	must(response.Body.Close())
	return response.StatusCode
}
