package scenarios

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (s *suite) limitSpecs() {
	s.requestSpecs()
	s.memorySpecs()
	s.largeWriteSpecs()
	s.readerSpecs()
	s.overloadSpecs()
}

// nestedIn wraps an operation in transactions.
func nestedIn(levels int, op clientv3.Op) clientv3.Op {
	for range levels {
		op = clientv3.OpTxn(nil, []clientv3.Op{op}, nil)
	}
	return op
}

func (s *suite) requestSpecs() {
	s.spec("bounds a request's size and operations, and compares before it writes", tags(Quick, Etcd), func(f *fixture) {
		const maxBytes, maxOps = 64 << 10, 8
		f.setup.startSingle(withFlags(fmt.Sprint("--max-request-bytes=", maxBytes), fmt.Sprint("--max-txn-ops=", maxOps)))
		client := f.client()
		f.kv.put("key", strings.Repeat("v", maxBytes-1000))
		gomega.Expect(errorOf(client.Put(f.ctx(), "key", strings.Repeat("v", maxBytes)))).To(gomega.MatchError(rpctypes.ErrRequestTooLarge))
		gomega.Expect(status.Code(errorOf(client.Put(f.ctx(), "key", strings.Repeat("v", 1<<20))))).To(gomega.Equal(codes.ResourceExhausted))

		var puts []clientv3.Op
		for i := range maxOps + 1 {
			puts = append(puts, clientv3.OpPut(fmt.Sprint("key", i), ""))
		}
		got(client.Txn(f.ctx()).Then(puts[1:]...).Commit())
		got(client.Do(f.ctx(), nestedIn(maxOps, puts[0])))
		gomega.Expect(errorOf(client.Txn(f.ctx()).Else(puts...).Commit())).To(gomega.MatchError(rpctypes.ErrTooManyOps))
		gomega.Expect(errorOf(client.Do(f.ctx(), nestedIn(maxOps+1, puts[0])))).To(gomega.MatchError(rpctypes.ErrTooManyOps))

		ginkgo.By("nesting a compare on a key that the outer transaction has just put")
		f.kv.put("key", "earlier")
		inner := got(client.Txn(f.ctx()).Then(
			clientv3.OpPut("key", "later"),
			clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value("key"), "=", "earlier")}, []clientv3.Op{clientv3.OpGet("key")}, nil),
		).Commit()).Responses[1].GetResponseTxn()
		gomega.Expect(inner.Succeeded).To(gomega.BeTrue(), "the compare must see the earlier value")
		gomega.Expect(string(inner.Responses[0].GetResponseRange().Kvs[0].Value)).To(gomega.Equal("later"), "a read must see the put")
	})

	s.spec("bounds nesting whatever the limit on operations", nil, func(f *fixture) {
		m := f.setup.startSingle(withFlags("--max-txn-ops=1000000"))
		put := clientv3.OpPut("key", "value")
		got(f.client().Do(f.ctx(), nestedIn(128, put)))
		gomega.Expect(errorOf(f.client().Do(f.ctx(), nestedIn(200, put)))).To(gomega.MatchError(gomega.ContainSubstring("nested more than")))
		gomega.Expect(errorOf(f.client().Do(f.ctx(), nestedIn(6000, put)))).To(gomega.HaveOccurred())
		m.Kill()
		f.members.restart(m)
		gomega.Expect(got(f.kv.readFrom(m, "key")).Kvs[0].Version).To(gomega.BeEquivalentTo(1))
	})
}

func (s *suite) memorySpecs() {
	s.spec("keeps no backlog in memory for a watcher that does not read, and loses none of it", nil, func(f *fixture) {
		const writers, each, size = 16, 128, 256 << 10
		m := f.setup.startSingle(withFlags("--enable-pprof"))
		first := f.kv.put("start", "") + 1

		// etcd's client reads ahead without bound, so this is a bare stream.
		stream := got(pb.NewWatchClient(f.dial(m.ClientConfig()).ActiveConnection()).Watch(f.specContext, grpc.MaxCallRecvMsgSize(math.MaxInt32)))
		must(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("key")}}}))
		gomega.Expect(got(stream.Recv()).Created).To(gomega.BeTrue())

		client, value := f.client(), strings.Repeat("v", size)
		failures := make([]error, writers)
		var writing sync.WaitGroup
		for i := range writers {
			writing.Go(func() {
				for n := 0; n < each && failures[i] == nil; n++ {
					failures[i] = errorOf(client.Put(f.specContext, "key", value))
				}
			})
		}
		writing.Wait()
		gomega.Expect(failures).To(gomega.HaveEach(gomega.Succeed()))

		// The second collection empties the pools of buffers.
		for range 2 {
			f.http.expectPage(m.ClientURL()+"/debug/pprof/heap?gc=1", http.StatusOK)
		}
		heap := got(m.Metric(f.ctx(), "go_memstats_heap_alloc_bytes"))
		ginkgo.GinkgoWriter.Printf("live heap: %.0f MiB\n", heap/(1<<20))
		gomega.Expect(heap).To(gomega.BeNumerically("<", writers*each*size/3))

		for next := first; next < first+writers*each; {
			for _, event := range got(stream.Recv()).Events {
				gomega.Expect(event.Kv.ModRevision).To(gomega.Equal(next))
				next++
			}
		}
	})

	s.spec("holds only part of a flood of writes that cannot commit, and recovers", nil, func(f *fixture) {
		// A member holds 512 MiB of unanswered writes.
		const flood, wave, held, size = 768, 64, 512, 1 << 20
		f.setup.start(s.newest())
		members := f.leaderLast()
		m := members[2]
		client, value := got(m.Client(f.ctx())), strings.Repeat("v", size)
		members[0].Kill()
		members[1].Kill()

		answers := make(chan error, flood)
		var writing sync.WaitGroup
		defer writing.Wait()
		answered := func() int {
			gomega.Expect(m.Metric(f.ctx(), "etcd_server_proposals_pending")).To(gomega.BeNumerically("<=", held))
			return len(answers)
		}
		// In waves, or this process could take longer over encoding them all than a member
		// waits for the request on a new connection.
		for range flood / wave {
			for range wave {
				writing.Go(func() { answers <- errorOf(client.Put(f.specContext, "key", value)) })
			}
			answered()
		}
		f.eventually(answered).Should(gomega.Equal(flood))
		refused := 0
		for range flood {
			err := <-answers
			gomega.Expect(err).To(gomega.MatchError(gomega.MatchRegexp("too many requests|timed out|no leader")))
			if strings.Contains(err.Error(), "too many requests") {
				refused++
			}
		}
		ginkgo.GinkgoWriter.Printf("refused at once: %d of %d\n", refused, flood)

		must(f.cluster.Start(f.ctx()))
		got(client.Put(f.ctx(), "key", "value"))
		f.check.finish()
	})
}
