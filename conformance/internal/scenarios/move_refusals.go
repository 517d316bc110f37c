package scenarios

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveRefusalSpecs cover an operator's mistakes.
func (s *suite) moveRefusalSpecs(from origin) {
	s.moveSpec(from, "names a missing or wrong login, and goes on once it is right", nil, func(m *moving) {
		m.startTarget(withSize(1), withAuth, withFlags("--follow-user=", "--follow-password-file="))
		m.awaitProblem("--follow-user", "root role")
		gomega.Expect(rawPut(m, m.target)).To(gomega.MatchError(gomega.ContainSubstring("still copying")))

		file, member := filepath.Join(m.dir, "password"), m.target.Members()[0]
		must(os.WriteFile(file, []byte("a wrong password"), 0o600))
		member.Flags = []string{"--follow-user=" + cluster.RootUser, "--follow-password-file=" + file}
		must(member.Stop(m.ctx()))
		must(member.Start())
		m.awaitProblem("refuses the login", "--follow-password-file")
		gomega.Expect(member.Log()).NotTo(gomega.ContainSubstring("a wrong password"))
		must(os.WriteFile(file, []byte(cluster.RootPassword), 0o600))
		m.awaitFollowing()
	}, withSize(1), withAuth)

	s.moveSpec(from, "does not follow higher limits, nor cut over to lower ones", nil, func(m *moving) {
		m.startTarget(withSize(1))
		m.awaitProblem("takes more", "--max-txn-ops")
		restartWith := func(flags ...string) {
			member := m.target.Members()[0]
			member.Flags = flags
			must(member.Stop(m.ctx()))
			must(member.Start())
		}
		restartWith("--max-txn-ops=200")
		m.awaitProblem("takes more", "--max-request-bytes")
		restartWith("--max-txn-ops=201", "--max-request-bytes=2000000")
		m.awaitFollowing()
		refuses(m.try(admin.MoveCutover), "takes less", "--max-txn-ops", "--force")
		restartWith("--max-txn-ops=200", "--max-request-bytes=3000000")
		m.awaitFollowing()
		refuses(m.try(admin.MoveCutover), "takes less", "--max-request-bytes")
		restartWith("--max-txn-ops=200", "--max-request-bytes=2000000")
		m.awaitFollowing()
		m.step(admin.MoveCutover)
	}, withSize(1), withFlags("--max-txn-ops=200", "--max-request-bytes=2000000"))

	s.moveSpec(from, "never follows over data of its own, nor serves a copy without --follow", nil, func(m *moving) {
		m.follow(withSize(1))
		member := m.target.Members()[0]
		must(member.Stop(m.ctx()))
		member.Flags = []string{"--follow="}
		refuses(got(member.StartRefused(m.ctx())), "in a move", "--follow")
		refuses(got(member.Offline(m.ctx(), member.Binary, "migrate", "--data-dir="+member.DataDir(), "--target-version="+string(v37))), "during a move")

		inUse := m.setup.startSingle()
		m.kv.put("own", "data")
		before := m.check.state()
		refuses(m.try(admin.MoveCutover), "follows no cluster")
		must(inUse.Stop(m.ctx()))
		inUse.Flags = got(m.source.FollowFlags())
		refuses(got(inUse.StartRefused(m.ctx())), "--follow", "empty cluster")
		inUse.Flags = nil
		m.members.restart(inUse)
		m.check.expectState(before)
	}, withSize(1))

	s.moveSpec(from, "does not cut over while --follow leaves out a member of the source", nil, func(m *moving) {
		m.follow(withSize(1), withFlags("--follow="+strings.Join(m.source.Endpoints()[:2], ",")))
		refuses(m.try(admin.MoveCutover), m.source.Members()[2].Name, "--follow", "--force")
		m.step(admin.MoveCutover, "--force")
	})

	s.moveSpec(from, "does not cut over while the source's metrics cannot be read", nil, func(m *moving) {
		m.follow(withSize(1))
		member := m.source.Members()[0]
		must(member.Stop(m.ctx()))
		member.Flags = []string{"--listen-client-http-urls=http://" + got(m.source.SpareAddress())}
		must(member.Start())
		m.eventually(func() cluster.Exit { return m.try(admin.MoveCutover) }).Should(exitWith(1, "metrics", "--force"))
		m.step(admin.MoveCutover, "--force")
	}, withSize(1))

	s.moveSpec(from, "does not cut over while it follows with a certificate named root, which cannot be shut out", nil, func(m *moving) {
		root := got(m.source.Authority().Issue(cluster.RootUser))
		m.follow(withSize(1), withAuth, withFlags("--follow-user=", "--follow-password-file=", "--follow-cert="+root.CertFile, "--follow-key="+root.KeyFile))
		refuses(m.try(admin.MoveCutover), "certificate", "root", "--force")
		m.step(admin.MoveCutover, "--force")
		m.step(admin.MoveBack)
	}, withSize(1), withTLS, withAuth)

	s.moveSpec(from, "does not cut over while a client is on the source, or in a dry run", nil, expectClientsFound, withSize(1))

	s.moveSpec(from, "fences the source and says so when an operator gets in and writes to it after the cut-over", nil, func(m *moving) {
		m.follow()
		m.startLoad(m.target)
		m.step(admin.MoveCutover)
		got(m.onSource().Put(m.ctx(), "stray", ""))
		gomega.Expect(m.awaitProblem(`"stray"`).Phase).To(gomega.Equal(admin.MoveDetached))
		m.eventually(func() error { return errorOf(m.onSource().Put(m.ctx(), "stray", "")) }).Should(gomega.MatchError(rpctypes.ErrCorrupt))
		gomega.Expect(succeeds(m.ctl.run("status"))).To(gomega.And(haveLineWith("Problem", `"stray"`), haveLineWith("Next", "move reseed", "move finalize")))
		refuses(m.try(admin.MoveBack), "trails no longer")
		m.step(admin.MoveFinalize)
		m.check.finishPlanned()
		gomega.Expect(m.kv.count("stray")).To(gomega.BeZero())
	}, withSize(1))
}

// rawPut writes without the retries of etcd's client.
func rawPut(m *moving, to *cluster.Cluster) error {
	config := to.ClientConfig()
	config.Username, config.Password = "", ""
	_, err := pb.NewKVClient(m.dial(config).ActiveConnection()).Put(m.ctx(), &pb.PutRequest{Key: []byte("raw")})
	return err
}

func expectClientsFound(m *moving) {
	m.follow()
	whileOnSource := func(run func(context.Context, *clientv3.Client), words ...string) {
		ginkgo.GinkgoHelper()
		client, done := m.dial(m.source.ClientConfig()), make(chan struct{})
		ctx, leave := context.WithCancel(m.ctx())
		go func() { defer close(done); run(ctx, client) }()
		defer func() { leave(); <-done; _ = client.Close() }()
		m.eventually(func() cluster.Exit { return m.try(admin.MoveCutover, "--dry-run") }).Should(exitWith(1, words...))
		refuses(m.try(admin.MoveCutover), words...)
		gomega.Expect(succeeds(m.try(admin.MoveCutover, "--dry-run", "--force"))).To(haveLineWith(append(words, "Overruled")...))
	}
	whileOnSource(func(ctx context.Context, c *clientv3.Client) {
		for ctx.Err() == nil {
			_, _ = c.Put(ctx, "overlooked", "") // the last is cut short
		}
	}, `"overlooked"`, "did not come through")
	whileOnSource(func(ctx context.Context, c *clientv3.Client) { <-c.Watch(ctx, "watched") }, "has watch streams")
	lease := got(m.client().Grant(m.ctx(), longTTL)).ID
	whileOnSource(func(ctx context.Context, c *clientv3.Client) { _, _ = c.KeepAlive(ctx, lease) }, "keep leases alive")

	gomega.Expect(succeeds(m.try(admin.MoveCutover, "--dry-run"))).To(gomega.And(haveLineWith("keys are equal"), haveLineWith("Nothing blocks")))
	refuses(m.try(admin.MovePromote), "source still works")
	refuses(m.try(admin.MoveFinalize), "not possible", "following")
	gomega.Expect(succeeds(m.ctl.run("status"))).To(gomega.And(
		haveLineWith(strings.Join(m.source.Endpoints(), ","), "following", "lag 0", "verified at"), haveLineWith("Next", "move cutover")))
	m.step(admin.MoveCutover)
	gomega.Expect(m.step(admin.MoveCutover)).To(haveLineWith("nothing to do"))
	for _, step := range []admin.MoveStep{admin.MoveBack, admin.MoveFinalize} {
		gomega.Expect(succeeds(m.try(step, "--dry-run"))).To(haveLineWith("Nothing blocks"))
	}
	m.awaitPhase(admin.MoveTrailing)
}
