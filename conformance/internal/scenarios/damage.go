package scenarios

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// scanEnded is the leader's line for a comparison of the whole store.
const scanEnded = `compared the stored history`

func (s *suite) damageSpecs() {
	s.spec("compares the members under load, through a snapshot and compactions, with no false alarm", nil, func(f *fixture) {
		c := f.setup.startLoaded(s.newest(), withAuth, withShortLog(), withEagerCheckpoints(),
			withFlags("--log-level=debug", "--auto-compaction-retention=100ms"))
		f.members.catchUpBySnapshot(f.leaderLast()[0])
		got(got(f.leaderLast()[0].Client(f.ctx())).Put(f.ctx(), "same", "everywhere"))
		successor := f.leaderLast()[0]
		before := strings.Count(successor.Log(), scanEnded)
		f.members.moveLeader(successor)
		f.eventually(func() bool { return strings.Count(successor.Log(), scanEnded) > before || len(alarms(f)) > 0 }).Should(gomega.BeTrue())
		gomega.Expect(fmt.Sprint(alarms(f))).To(gomega.Equal("[]"))
		f.check.finish()
		for _, m := range c.Members() {
			gomega.Expect(m.Log()).NotTo(gomega.ContainSubstring("data differs"))
		}
	})

	s.spec("takes the leadership and every read from a member that an alarm names", tags(Quick), func(f *fixture) {
		f.setup.start(s.newest())
		odd := f.leader()
		client := got(odd.Client(f.ctx()))
		lease := got(client.Grant(f.ctx(), 600)).ID
		maintenance := etcdserverpb.NewMaintenanceClient(client.ActiveConnection())
		watch := got(etcdserverpb.NewWatchClient(client.ActiveConnection()).Watch(f.ctx()))
		create := &etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte("k")}}}
		must(watch.Send(create))
		got(watch.Recv())

		got(maintenance.Alarm(f.ctx(), &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: odd.ID(), Alarm: etcdserverpb.AlarmType_CORRUPT}))
		expectNoReads(f, odd)
		must(watch.Send(create))
		for _, err := range []error{
			errorOf(watch.Recv()),
			errorOf(client.TimeToLive(f.ctx(), lease, clientv3.WithAttachedKeys())),
			errorOf(client.UserList(f.ctx())),
		} {
			gomega.Expect(rpctypes.Error(err)).To(gomega.MatchError(rpctypes.ErrCorrupt))
		}
		f.eventually(func() uint64 { return got(odd.Status(f.ctx())).Leader }).ShouldNot(gomega.BeElementOf(odd.ID(), uint64(0)))

		got(client.AlarmDisarm(f.ctx(), &clientv3.AlarmMember{}))
		got(client.Get(f.ctx(), "k"))
	})

	s.spec("refuses a log whose end was blanked after a crash", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		got(f.client().Put(f.ctx(), "acknowledged", ""))
		m.Kill()
		segment := findIn(m, logFiles, "acknowledged")[0]
		content := got(os.ReadFile(segment))
		clear(content[bytes.Index(content, []byte("acknowledged")):])
		must(os.WriteFile(segment, content, 0o600))

		refuses(f.offline.run(m, "inspect"), "corrupt", "was synced up to")
		refuses(got(m.StartRefused(f.ctx())), "corrupt", "was synced up to", "restore a backup")
	})

	s.spec("inspects every row, and says whether it did", tags(Quick), func(f *fixture) {
		b := prepareFlips(f)
		gomega.Expect(succeeds(f.offline.run(b.member, "inspect"))).To(haveLineWith("Checked for damage", "yes"))
		gomega.Expect(succeeds(f.offline.run(b.member, "inspect", "--quick"))).To(haveLineWith("Checked for damage", "no"))
		for _, at := range b.markerBytes() {
			content := b.content(at.path)
			content[at.offset]++
			must(os.WriteFile(filepath.Join(b.member.DataDir(), at.path), content, 0o600))
		}
		refuses(f.offline.run(b.member, "inspect"), "no, or not to the end")
	})

	s.spec("serves all its data or refuses, wherever the backend's manifest is cut", tags(Disks), func(f *fixture) {
		m := f.setup.startSingle()
		f.load.start(load.Config{Leases: load.None})
		for range 3 {
			must(f.load.AwaitWrites(f.ctx(), 50))
			got(f.client().Defragment(f.ctx(), m.ClientURL())) // which syncs the backend
		}
		f.check.finish()
		f.load.Close()
		b := &bitFlips{f: f, member: m, intact: filepath.Join(f.dir, "intact"), want: got(check.Observe(f.ctx(), m))}
		must(m.Stop(f.ctx()))
		must(os.CopyFS(b.intact, os.DirFS(m.DataDir())))
		manifests := slices.DeleteFunc(b.files(backendFiles), func(path string) bool { return !strings.Contains(path, "MANIFEST") })
		if len(manifests) == 0 {
			ginkgo.Skip("this backend has no manifest")
		}
		path := slices.Max(manifests)
		whole := b.content(path)
		for part := range 12 {
			must(os.WriteFile(filepath.Join(b.intact, path), whole[:len(whole)*part/12], 0o600))
			b.try()
		}
	})
}

// expectNoReads checks that a member refuses reads, and that its probes say why.
func expectNoReads(f *fixture, m *cluster.Member) {
	ginkgo.GinkgoHelper()
	f.eventually(func() string {
		return f.http.expectPage(m.ClientURL()+"/health", http.StatusServiceUnavailable)
	}).Should(gomega.ContainSubstring("CORRUPT"))
	gomega.Expect(errorOf(got(m.Client(f.ctx())).Get(f.ctx(), "forked", clientv3.WithSerializable()))).To(gomega.MatchError(rpctypes.ErrCorrupt))
}

// findIn returns the files in a part of a member's directory that hold some text.
func findIn(m *cluster.Member, part dataPart, text string) (paths []string) {
	dir := os.DirFS(m.DataDir())
	must(fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && part.holds(path) && bytes.Contains(got(fs.ReadFile(dir, path)), []byte(text)) {
			paths = append(paths, filepath.Join(m.DataDir(), path))
		}
		return err
	}))
	return paths
}
