package scenarios

import (
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
)

// backupSteps saves backups and restores members from them.
type backupSteps struct {
	*scope
}

// save writes a backup of the cluster, and returns its path.
func (b *backupSteps) save() string {
	ginkgo.GinkgoHelper()
	ginkgo.By("taking a backup")
	// etcd backs up what the member has, which a follower may be behind on.
	stream := got(got(b.leader().Client(b.ctx())).SnapshotWithVersion(b.ctx())).Snapshot
	defer func() { _ = stream.Close() }()
	path := filepath.Join(got(os.MkdirTemp(b.dir, "backup")), "backup.db")
	must(os.WriteFile(path, got(io.ReadAll(stream)), 0o600))
	return path
}

// command runs the member's "snapshot" command. For etcd that is the
// etcdutl beside its newest server.
func (b *backupSteps) command(m *cluster.Member, args ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	tool := m.Binary
	if b.Control {
		server := got(filepath.EvalSymlinks(string(b.binary(b.newest()))))
		tool = cluster.Binary(filepath.Join(filepath.Dir(server), "etcdutl"))
	}
	return got(m.Offline(b.ctx(), tool, append([]string{"snapshot"}, args...)...))
}

// tryRestore makes the member's data directory from a backup.
func (b *backupSteps) tryRestore(m *cluster.Member, backup string, flags ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	args := slices.Concat([]string{"restore", backup}, m.IdentityFlags(), flags)
	if m.Backend != "" {
		args = append(args, "--backend="+m.Backend)
	}
	if m.Consensus != "" {
		args = append(args, "--consensus="+m.Consensus)
	}
	return b.command(m, args...)
}

// restoreWithEtcdutl makes the member's data directory as a runbook for etcd does.
func (b *backupSteps) restoreWithEtcdutl(m *cluster.Member, backup string, flags ...string) {
	ginkgo.GinkgoHelper()
	args := slices.Concat([]string{"snapshot", "restore", backup}, m.IdentityFlags(), flags)
	succeeds(got(m.Offline(b.ctx(), got(faults.Etcdutl(b.EtcdBinaries)), args...)))
}

// restoreAll replaces the data of every member, none of which may be running,
// and starts the cluster.
func (b *backupSteps) restoreAll(backup string, flags ...string) {
	ginkgo.GinkgoHelper()
	ginkgo.By("restoring the backup")
	for _, m := range b.cluster.Members() {
		must(m.Wipe())
		gomega.Expect(b.tryRestore(m, backup, flags...)).To(gomega.HaveField("Code", 0))
	}
	must(b.cluster.Start(b.ctx()))
}
