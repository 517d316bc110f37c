package scenarios

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// watchSteps opens watches and reads their responses.
type watchSteps struct {
	*scope
}

// open returns a watch of all keys that the server has confirmed. Revision 0
// is the next.
func (w *watchSteps) open(client *clientv3.Client, from int64) clientv3.WatchChan {
	ginkgo.GinkgoHelper()
	watch := client.Watch(w.specContext, "", clientv3.WithPrefix(), clientv3.WithRev(from), clientv3.WithCreatedNotify())
	gomega.Expect(w.next(watch).Created).To(gomega.BeTrue())
	return watch
}

func (w *watchSteps) next(watch clientv3.WatchChan) *clientv3.WatchResponse {
	ginkgo.GinkgoHelper()
	select {
	case response, open := <-watch:
		gomega.Expect(open).To(gomega.BeTrue(), "the watch has ended")
		return &response
	case <-w.ctx().Done():
		ginkgo.Fail("the watch is silent")
		return nil
	}
}

// revisionsThrough returns the revisions of a watch's events, until the last.
func (w *watchSteps) revisionsThrough(watch clientv3.WatchChan, last int64) (revisions []int64) {
	ginkgo.GinkgoHelper()
	for len(revisions) == 0 || revisions[len(revisions)-1] < last {
		response := w.next(watch)
		must(response.Err())
		for _, event := range response.Events {
			revisions = append(revisions, event.Kv.ModRevision)
		}
	}
	return revisions
}
