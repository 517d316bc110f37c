package scenarios

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// readerSpecs cover what clients that read slowly can make a member hold.
func (s *suite) readerSpecs() {
	// 20 MB is more than a client takes in without reading.
	const keys, valueBytes = 2000, 10_000

	s.spec("serves slow readers of a backup with no scratch file, each with the writes before it", tags(Quick), func(f *fixture) {
		if runtime.GOOS != "linux" {
			ginkgo.Skip("a file without a name is seen only through /proc")
		}
		m := f.setup.startSingle()
		f.kv.putMany("key", keys, incompressible(valueBytes))
		maintenance := pb.NewMaintenanceClient(f.client().ActiveConnection())
		streams, contents := map[int64]pb.Maintenance_SnapshotClient{}, map[int64][]byte{}
		for i := range 4 {
			revision := f.kv.put(fmt.Sprint("later", i), "v")
			streams[revision] = got(maintenance.Snapshot(f.ctx(), new(pb.SnapshotRequest)))
			contents[revision] = got(streams[revision].Recv()).Blob
		}
		sending := func() (float64, error) { return m.Metric(f.ctx(), `rung_limit_used{limit="backups"}`) }
		gomega.Expect(sending()).To(gomega.BeNumerically("==", len(streams)))
		gomega.Expect(m.ScratchFiles()).To(gomega.BeEmpty())

		for revision, stream := range streams {
			content := contents[revision]
			for message, err := stream.Recv(); !errors.Is(err, io.EOF); message, err = stream.Recv() {
				content = append(content, got(message, err).Blob...)
			}
			path := filepath.Join(f.dir, "backup.db")
			must(os.WriteFile(path, content, 0o600))
			gomega.Expect(f.backups.command(m, "status", path, "-w", "json").Output).To(gomega.ContainSubstring(`"revision":%d,`, revision))
		}
		f.eventually(sending).Should(gomega.BeZero())
		gomega.Expect(m.ScratchFiles()).To(gomega.BeEmpty())
	})

	s.spec("counts a large response until it is read or its client is gone", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		f.kv.putMany("key", keys, incompressible(valueBytes))
		// A response stops counting after 30 s in any case.
		counted := func() gomega.AsyncAssertion {
			return f.eventually(func() (float64, error) {
				return m.Metric(f.ctx(), `rung_limit_used{limit="large_read_bytes"}`)
			}).WithTimeout(20 * time.Second)
		}
		gomega.Expect(got(f.client().Get(f.ctx(), "key", clientv3.WithPrefix())).Kvs).To(gomega.HaveLen(keys))
		counted().Should(gomega.BeZero())

		ginkgo.By("asking for it and not reading it")
		frozen := got(clientv3.New(m.ClientConfig()))
		defer func() { _ = frozen.Close() }()
		call := got(frozen.ActiveConnection().NewStream(f.ctx(), new(grpc.StreamDesc), pb.KV_Range_FullMethodName))
		must(call.SendMsg(&pb.RangeRequest{Key: []byte("key"), RangeEnd: []byte("kez")}))
		got(call.Header())
		counted().Should(gomega.BeNumerically(">", keys*valueBytes))
		must(frozen.Close())
		counted().Should(gomega.BeZero())
	})
}
