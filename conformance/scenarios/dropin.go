package scenarios

import (
	"fmt"
	"io"
	"net/http"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
)

// dropInSpecs cover what an operator of etcd relies on besides changes of version.
func (s *suite) dropInSpecs() {
	ginkgo.Describe("backups:", s.backupSpecs)
	ginkgo.Describe("rebuilt state:", s.rebuiltStateSpecs)
	ginkgo.Describe("watches:", s.watchPathSpecs)
	ginkgo.Describe("auth:", s.accessSpecs)
	ginkgo.Describe("TLS:", s.certificateSpecs)
	ginkgo.Describe("upkeep:", s.upkeepSpecs)
	ginkgo.Describe("limits:", s.limitSpecs)
	ginkgo.Describe("operations:", s.operationSpecs)
	ginkgo.Describe("configuration:", s.configurationSpecs)
}

// startSingle starts a cluster of one on the newest release.
func (w *world) startSingle(options ...option) *cluster.Member {
	ginkgo.GinkgoHelper()
	return w.start(w.newest(), append([]option{withSize(1)}, options...)...).Members()[0]
}

// createSingle prepares a cluster of one on the newest release, and starts nothing.
func (w *world) createSingle(options ...option) *cluster.Member {
	ginkgo.GinkgoHelper()
	return w.create(w.newest(), append([]option{withSize(1)}, options...)...).Members()[0]
}

// dial returns a client that the spec's end closes.
func (w *world) dial(config clientv3.Config) *clientv3.Client {
	ginkgo.GinkgoHelper()
	config.Context = w.specContext
	client := got(clientv3.New(config))
	ginkgo.DeferCleanup(func() { _ = client.Close() })
	return client
}

// store puts a key and returns its revision.
func (w *world) store(key, value string, options ...clientv3.OpOption) int64 {
	ginkgo.GinkgoHelper()
	return got(w.client().Put(w.step(), key, value, options...)).Header.Revision
}

// storeMany puts the same n keys under a prefix at each call, and returns the
// last revision.
func (w *world) storeMany(prefix string, n int, value string) (revision int64) {
	ginkgo.GinkgoHelper()
	const perTransaction = 128
	for first := 0; first < n; first += perTransaction {
		var puts []clientv3.Op
		for i := first; i < min(n, first+perTransaction); i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%06d", prefix, i), value))
		}
		revision = got(w.client().Txn(w.step()).Then(puts...).Commit()).Header.Revision
	}
	return revision
}

// readFrom reads through one member.
func (w *world) readFrom(m *cluster.Member, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ginkgo.GinkgoHelper()
	return got(m.Client(w.step())).Get(w.step(), key, options...)
}

// httpGet returns a response whose body has been read into memory.
func (w *world) httpGet(client *http.Client, url string) (page, error) {
	ginkgo.GinkgoHelper()
	response, err := client.Do(got(http.NewRequestWithContext(w.step(), http.MethodGet, url, nil)))
	if err != nil {
		return page{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return page{Status: response.StatusCode, Body: string(body)}, err
}

// page is an HTTP response.
type page struct {
	Status int
	Body   string
}

// errorOf drops the result of a call.
func errorOf[T any](_ T, err error) error { return err }

// exitWith matches an exit by its status, and by words that share a line.
func exitWith(code int, words ...string) gomega.OmegaMatcher {
	return gomega.And(gomega.HaveField("Code", code), gomega.HaveField("Output", haveLineWith(words...)))
}
