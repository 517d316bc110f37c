package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func (s *suite) overloadSpecs() {
	s.spec("counts leases and roles towards the quota, and shows each limit as a metric", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withFlags("--quota-backend-bytes=4096"))
		client := f.client()
		fill := func(add func(n int) error) {
			must(add(0))
			var err error
			for n := 1; n < 100 && err == nil; n++ {
				err = add(n)
			}
			gomega.Expect(err).To(gomega.MatchError(rpctypes.ErrNoSpace))
			gomega.Expect(got(client.AlarmDisarm(f.ctx(), new(clientv3.AlarmMember))).Alarms).To(gomega.HaveLen(1))
		}
		fill(func(int) error { return errorOf(client.Grant(f.ctx(), 600)) })
		for _, lease := range got(client.Leases(f.ctx())).Leases {
			got(client.Revoke(f.ctx(), lease.ID))
		}
		fill(func(n int) error { return errorOf(client.RoleAdd(f.ctx(), fmt.Sprint("role", n))) })

		for _, limit := range []string{
			"writes", "write_bytes", "requests", "request_bytes", "operator_calls", "keep_alive_streams", "waiting_calls",
			"password_checks", "gateway_body_bytes", "connections",
		} {
			gomega.Expect(m.Metric(f.ctx(), `rung_limit_max{limit="`+limit+`"}`)).To(gomega.BeNumerically(">", 0))
		}
	})

	s.spec("takes a burst of large puts with no failure, no snapshot and no entry in the log twice", nil, func(f *fixture) {
		const clients, each, size = 48, 6, 1 << 20 // Each put fills an entry.
		c := f.setup.start(s.newest(), withFlags(patientElections...))
		value, before := incompressible(size), got(f.leader().Status(f.ctx())).RaftIndex
		must(inParallel(clients, func(n int) error {
			client, err := c.Members()[n%3].Client(f.specContext)
			for i := 0; i < each && err == nil; i++ {
				err = errorOf(client.Put(f.specContext, fmt.Sprint("key", n), value))
			}
			return err
		}))
		for _, m := range c.Members() {
			gomega.Expect(m.Log()).NotTo(gomega.ContainSubstring("installed snapshot"))
		}
		const fewOthers = 8 // The members may still have been announcing themselves.
		gomega.Expect(got(f.leader().Status(f.ctx())).RaftIndex - before).To(gomega.BeNumerically("<=", clients*each+fewOthers))
		f.check.state()
	})

	s.spec("applies small commands that copy large values once each, through a crash", nil, func(f *fixture) {
		const clients, each = 64, 16
		c := f.setup.start(s.newest(), withFlags(patientElections...))
		members := f.leaderLast()
		first := f.kv.put("key", strings.Repeat("v", 1<<20))
		writer, written := got(members[2].Client(f.ctx())), make(chan error, 1)
		go func() {
			written <- inParallel(clients, func(int) (err error) {
				for i := 0; i < each && err == nil; i++ {
					err = errorOf(writer.Put(f.specContext, "key", "", clientv3.WithIgnoreValue()))
				}
				return err
			})
		}()
		f.eventually(func() int64 { return got(members[0].Status(f.ctx())).Header.Revision }).Should(gomega.BeNumerically(">", first+clients/2))
		members[0].Kill()
		f.members.restart(members[0])
		must(<-written)
		for _, m := range c.Members() {
			gomega.Expect(got(f.kv.readFrom(m, "key", clientv3.WithKeysOnly())).Kvs[0].Version).To(gomega.BeEquivalentTo(1 + clients*each))
		}
	})

	s.spec("keeps leases and health through a large delete, and hands over during another", nil, func(f *fixture) {
		const keys = 100_000
		f.setup.start(s.newest(), withFlags(patientElections...))
		f.kv.putMany("first/", keys, "v")
		f.kv.putMany("second/", keys, "v")
		members := f.leaderLast()
		client := got(members[0].Client(f.ctx()))
		lease, renewals := keepAsking(f, client)
		deleteAll := func(prefix string) <-chan error {
			deleted, before := make(chan error, 1), got(members[0].Status(f.ctx())).RaftIndex
			go func() { deleted <- errorOf(client.Delete(f.specContext, prefix, clientv3.WithPrefix())) }()
			f.eventually(func() uint64 { return got(members[0].Status(f.ctx())).RaftIndex }).Should(gomega.BeNumerically(">", before))
			return deleted
		}

		deleted := deleteAll("first/")
		for _, m := range members {
			gomega.Expect(f.http.get(f.cluster.HTTPClient(), m.ClientURL()+"/health")).To(gomega.HaveField("Status", http.StatusOK))
		}
		must(<-deleted)

		deleted = deleteAll("second/")
		must(members[2].Stop(f.ctx()))
		gomega.Expect(members[2].Log()).To(gomega.ContainSubstring("handed over the leadership"))
		must(<-deleted)
		expectHeld(f, client, lease, renewals)
	})

	s.spec("keeps a lease whose holder went on asking while the only member was paused", nil, func(f *fixture) {
		m := f.setup.startSingle(withFlags(patientElections...))
		lease, renewals := keepAsking(f, f.client())
		ginkgo.By("pausing the member for longer than the lease")
		m.Pause()
		time.Sleep((shortLease + 1) * time.Second)
		m.Resume()
		expectHeld(f, f.client(), lease, renewals)
	})
}

// patientElections keeps a loaded machine from causing an election. shortLease is
// then the shortest TTL, in seconds.
var patientElections = []string{"--heartbeat-interval=100", "--election-timeout=2000"}

const shortLease = 3

// inParallel runs numbered clients, and returns their errors.
func inParallel(clients int, run func(n int) error) error {
	failures := make([]error, clients)
	var running sync.WaitGroup
	for n := range clients {
		running.Go(func() { failures[n] = run(n) })
	}
	running.Wait()
	return errors.Join(failures...)
}

// keepAsking grants a short lease and renews it until the spec ends, however long the
// answers take. It counts the answers that confirm the lease.
func keepAsking(f *fixture, client *clientv3.Client) (clientv3.LeaseID, *atomic.Int64) {
	ginkgo.GinkgoHelper()
	id, confirmed := got(client.Grant(f.ctx(), shortLease)).ID, new(atomic.Int64)
	ctx, cancel := context.WithCancel(f.specContext)
	ginkgo.DeferCleanup(cancel)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second / 2) {
			if _, err := client.KeepAliveOnce(ctx, id); err == nil {
				confirmed.Add(1)
			}
		}
	}()
	return id, confirmed
}

// expectHeld waits for further renewals, and checks that the lease exists.
func expectHeld(f *fixture, client *clientv3.Client, id clientv3.LeaseID, confirmed *atomic.Int64) {
	ginkgo.GinkgoHelper()
	f.eventually(confirmed.Load).Should(gomega.BeNumerically(">", confirmed.Load()+2))
	gomega.Expect(got(client.TimeToLive(f.ctx(), id)).GrantedTTL).To(gomega.BeEquivalentTo(shortLease))
}
