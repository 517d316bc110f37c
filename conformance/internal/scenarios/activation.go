package scenarios

import (
	"fmt"
	"net/url"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rungkv/rung/internal/load"
)

// activationSpecs pass the members their client sockets, as systemd does.
func (s *suite) activationSpecs() {
	for _, size := range []int{1, 3} {
		text := fmt.Sprintf("fails no request of a client with one endpoint across restarts, in a cluster of %d", size)
		s.spec(text, tags(when(size == 1, Quick)), func(f *fixture) {
			c := f.setup.create(s.newest(), withSize(size))
			m := c.Members()[0]
			must(m.HoldClientSocket())
			must(c.Start(f.ctx()))
			f.versions.awaitSettled(s.newest())
			f.load.start(load.Config{Client: clientv3.Config{Endpoints: []string{m.ClientURL()}}})

			// Unlike etcd's client, a plain one fails a call at once if the port refuses.
			conn := got(grpc.NewClient(got(url.Parse(m.ClientURL())).Host, grpc.WithTransportCredentials(insecure.NewCredentials())))
			ginkgo.DeferCleanup(conn.Close)
			put := func() error {
				_, err := etcdserverpb.NewKVClient(conn).Put(f.ctx(), &etcdserverpb.PutRequest{Key: []byte("plain")})
				return err
			}
			must(put())
			for range 2 {
				must(m.Stop(f.ctx()))
				answer := make(chan error, 1)
				go func() { answer <- put() }()
				gomega.Consistently(answer).ShouldNot(gomega.Receive(), "the call must wait while no process runs")
				must(m.Start())
				f.eventually(answer).Should(gomega.Receive(gomega.Succeed()))
				f.load.awaitTraffic()
			}
			f.check.finishPlanned()
		})
	}

	s.spec("refuses a socket that matches no listen URL, and names both", nil, func(f *fixture) {
		m := f.setup.createSingle()
		must(m.HoldClientSocket())
		other := got(f.cluster.SpareAddress())
		m.Flags = []string{"--listen-client-urls=http://" + other}
		refuses(got(m.StartRefused(f.ctx())), "systemd", got(url.Parse(m.ClientURL())).Host, other)
		gomega.Expect(m.DataDir()).NotTo(gomega.BeADirectory())
	})
}
