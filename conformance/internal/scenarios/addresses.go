package scenarios

import (
	"net/http"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// addressSpecs cover the ways in which operators write URLs and secure them.
func (s *suite) addressSpecs() {
	s.spec("joins with the list that member add prints while another member is unstarted", nil, func(f *fixture) {
		first := f.setup.startSingle(withFlags("--max-learners=3"))
		listed := "--initial-cluster=" + first.Name + "=" + first.PeerURL()
		for range 2 {
			listed += ",=" + got(f.cluster.Add(f.ctx(), f.settings(s.newest()), cluster.Learner)).PeerURL()
		}
		m := got(f.cluster.Add(f.ctx(), f.settings(s.newest()), cluster.Learner))
		m.Flags = []string{listed + "," + m.Name + "=" + m.PeerURL()}
		f.members.restart(m)
	})

	s.spec("joins under another spelling of the URL with which it was added", tags(Etcd), func(f *fixture) {
		first := f.setup.startSingle()
		m := got(f.cluster.Add(f.ctx(), f.settings(s.newest()), cluster.Learner))
		added := strings.Replace(m.PeerURL(), "127.0.0.1", "localhost", 1)
		got(got(first.Client(f.ctx())).MemberUpdate(f.ctx(), m.ID(), []string{added}))
		m.Flags = []string{"--initial-cluster=" + first.Name + "=" + first.PeerURL() + "," + m.Name + "=" + added}
		f.members.restart(m)
		must(f.cluster.Promote(f.ctx(), m))
		f.kv.put("key", "needs both")
	})

	s.spec("listens on a URL that is given twice, and with and without TLS on one port", tags(Etcd), func(f *fixture) {
		m := f.setup.createSingle(withTLS)
		plain := strings.Replace(m.ClientURL(), "https", "http", 1)
		m.Flags = []string{"--listen-client-urls=" + strings.Join([]string{m.ClientURL(), plain, m.ClientURL()}, ",")}
		f.members.restart(m)
		f.kv.put("key", "over TLS")
		gomega.Expect(got(f.dial(clientv3.Config{Endpoints: []string{plain}}).Get(f.ctx(), "key")).Kvs).To(gomega.HaveLen(1))
		f.http.expectPage(plain+"/health", http.StatusOK)
		f.http.expectPage(m.ClientURL()+"/health", http.StatusOK)
	})

	s.spec("moves its peers to TLS under load, and fails no request", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		f.load.start(load.Config{})
		authority := got(cluster.NewAuthority(ginkgo.GinkgoT().TempDir()))
		keys := got(authority.Issue("peer"))
		secure := map[*cluster.Member]string{}
		roll := func(listen func(*cluster.Member) string, more func(*cluster.Member) []string) {
			for _, m := range f.leaderLast() {
				m.Flags = append(more(m), "--listen-peer-urls="+listen(m),
					"--peer-cert-file="+keys.CertFile, "--peer-key-file="+keys.KeyFile, "--peer-trusted-ca-file="+authority.CertFile)
				f.members.restart(m)
				f.load.awaitTraffic()
			}
		}
		for _, m := range c.Members() {
			secure[m] = "https://" + got(c.SpareAddress())
		}
		roll(func(m *cluster.Member) string { return m.PeerURL() + "," + secure[m] }, func(*cluster.Member) []string { return nil })
		for _, m := range c.Members() {
			gomega.Expect(m.Log()).To(haveLineWith("warn", "admits anyone as a peer"))
			got(f.client().MemberUpdate(f.ctx(), m.ID(), []string{secure[m]}))
		}
		roll(func(m *cluster.Member) string { return secure[m] },
			func(m *cluster.Member) []string { return []string{"--initial-advertise-peer-urls=" + secure[m]} })
		f.check.finishPlanned()
	})

	s.spec("elects a leader with peer certificates that are only for servers, and no CA flag", tags(Etcd), func(f *fixture) {
		authority := got(cluster.NewAuthority(ginkgo.GinkgoT().TempDir()))
		keys := got(authority.IssueForServer("peer"))
		c := f.setup.create(s.newest())
		secure := func(text string) string { return strings.ReplaceAll(text, "http://", "https://") }
		for _, m := range c.Members() {
			m.Env = []string{"SSL_CERT_FILE=" + authority.CertFile}
			for _, flag := range m.Args() {
				if strings.Contains(flag, "peer-urls=") || strings.HasPrefix(flag, "--initial-cluster=") {
					m.Flags = append(m.Flags, secure(flag))
				}
			}
			m.Flags = append(m.Flags, "--peer-cert-file="+keys.CertFile, "--peer-key-file="+keys.KeyFile)
		}
		must(c.Start(f.ctx()))
		f.kv.put("key", "value")
	})

	s.spec("changes no member until a majority has been connected for the interval", nil, func(f *fixture) {
		members := f.setup.start(s.newest(), withFlags("--strict-reconfig-interval=1h")).Members()
		spare := []string{"http://" + got(f.cluster.SpareAddress())}
		gomega.Expect(f.client().MemberAddAsLearner(f.ctx(), spare)).Error().To(gomega.MatchError(rpctypes.ErrUnhealthy))
		gomega.Expect(f.client().MemberRemove(f.ctx(), members[0].ID())).Error().To(gomega.MatchError(rpctypes.ErrUnhealthy))
	})

	s.discoverySpecs()
}

func (s *suite) discoverySpecs() {
	const token = "a-new-cluster"
	// discovering creates members that are to meet at a registry, and starts the registry.
	discovering := func(f *fixture, count int) (members []*cluster.Member, registry *clientv3.Client) {
		c := got(cluster.New(cluster.Config{Dir: ginkgo.GinkgoT().TempDir(), Members: []cluster.Settings{f.settings(s.newest())}, Auth: true}))
		ginkgo.DeferCleanup(c.Close)
		must(c.Start(f.ctx()))
		members = f.setup.create(s.newest(), withSize(count), withFlags("--initial-cluster=", "--discovery-token="+token,
			"--discovery-endpoints="+c.Endpoints()[0], "--discovery-user="+cluster.RootUser+":"+cluster.RootPassword)).Members()
		return members, got(c.Client(f.ctx()))
	}
	setSize := func(f *fixture, registry *clientv3.Client, size string) {
		got(registry.Put(f.ctx(), "/_etcd/registry/"+token+"/_config/size", size))
	}

	s.spec("founds a cluster of the first members to register, and needs no registry afterwards", tags(Quick), func(f *fixture) {
		members, registry := discovering(f, 4)
		founders, late := members[:3], members[3]
		refuses(got(late.StartRefused(f.ctx())), "no size", "_config/size")
		setSize(f, registry, "3")

		ginkgo.By("killing a member that has registered, which keeps its place")
		must(founders[0].Start())
		f.eventually(founders[0].Log).Should(haveLineWith("waiting for members to register"))
		founders[0].Kill()
		for _, m := range founders {
			must(m.Start())
		}
		for _, m := range founders {
			must(m.AwaitReady(f.ctx()))
		}
		client := got(founders[0].Client(f.ctx()))
		gomega.Expect(got(client.MemberList(f.ctx())).Members).To(gomega.HaveLen(3))
		refuses(got(late.StartRefused(f.ctx())), "has its 3 members", "member add")
		gomega.Expect(late.DataDir()).NotTo(gomega.BeAnExistingFile())

		got(registry.Delete(f.ctx(), "/_etcd/", clientv3.WithPrefix()))
		f.members.restart(founders[1])
	})

	// A restore gives a cluster an ID that the registry does not give again.
	restoredAfterDiscovery := func(f *fixture) []*cluster.Member {
		members, registry := discovering(f, 3)
		setSize(f, registry, "3")
		must(f.cluster.Start(f.ctx()))
		f.kv.fill(10)
		backup := f.backups.save()
		f.cluster.Kill()
		f.backups.restoreAll(backup)
		f.versions.awaitSettled(s.newest())
		return members
	}

	s.spec("refuses a wiped member that discovery would give another cluster than its peers'", nil, func(f *fixture) {
		lost := restoredAfterDiscovery(f)[0]
		lost.Kill()
		wipe(lost)
		refuses(got(lost.StartRefused(f.ctx())), "already started", "member remove")
	})

	s.spec("stops a wiped member that discovery founded while the others were down, even after a restart", nil, func(f *fixture) {
		members := restoredAfterDiscovery(f)
		lost := members[0]
		f.cluster.Kill()
		wipe(lost)
		for range 2 {
			lost.Kill()
			must(lost.StartMayExit())
			f.http.expectPage(lost.ClientURL()+"/version", http.StatusOK)
		}
		startAll(f, members[1:]...)
		refuses(got(lost.AwaitExit(f.ctx())), "has founded another", "member add")
		gomega.Expect(got(f.kv.readFrom(members[1], filledPrefix, clientv3.WithPrefix())).Kvs).To(gomega.HaveLen(10))
	})

	s.spec("refuses two members of one name, and founds one cluster once they are renamed", nil, func(f *fixture) {
		members, registry := discovering(f, 2)
		setSize(f, registry, "2")
		for _, m := range members {
			m.Flags = []string{"--name=same"}
		}
		must(members[0].Start())
		f.eventually(members[0].Log).Should(haveLineWith("waiting for members to register"))
		members[0].Kill()
		refuses(got(members[1].StartRefused(f.ctx())), "under one name", "--name")
		for _, m := range members {
			m.Flags = nil
		}
		must(f.cluster.Start(f.ctx()))
		f.kv.put("key", "value")
	})

	s.spec("refuses a wrong password for the registry", nil, func(f *fixture) {
		members, _ := discovering(f, 1)
		members[0].Flags = []string{"--discovery-user=root:hunter2"}
		exit := got(members[0].StartRefused(f.ctx()))
		refuses(exit, "discovery", "authentication failed")
		gomega.Expect(exit.Output).NotTo(gomega.ContainSubstring("hunter2"))
	})
}
