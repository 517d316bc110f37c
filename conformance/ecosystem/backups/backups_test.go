package backups

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

var etcdReleases = []cluster.Release{"3.5", "3.6", "3.7"}

// backup is a file, and what its source held.
type backup struct {
	file      string
	compacted int64
	keys      int64
	contents  contents
}

func TestEtcdRestoresRungsBackup(t *testing.T) {
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		t.Parallel()
		b := save(t, subject, rig.Newest)
		b.verify(t)
		for _, release := range etcdReleases {
			t.Run(string(release), func(t *testing.T) { b.restore(t, rig.Etcd, release) })
		}
	})
}

// etcd knows no gaps, and no row of a restored Rung has its revision.
func TestEtcdBumpsFromTheEndOfAGap(t *testing.T) {
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		t.Parallel()
		ctx, b := rig.Context(t), save(t, subject, rig.Newest)
		c := b.boot(t, subject, rig.Newest)
		client := got(c.Client(ctx))(t)
		before := b.contents.Revision
		b.contents.Revision = got(client.Get(ctx, "any"))(t).Header.Revision
		runTool(t, rig.EtcdTool(t, "etcdctl"), append(c.ClientFlags(), "--dial-timeout=30s", "snapshot", "save", b.file)...)
		c.Kill()
		b.verify(t)

		for _, release := range etcdReleases {
			for bump, flags := range map[int64][]string{0: nil, 1000: {"--bump-revision=1000", "--mark-compacted"}} {
				c := b.boot(t, rig.Etcd, release, flags...)
				client := got(c.Client(ctx))(t)
				all := got(client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithCountOnly()))(t)
				require.Equal(t, []int64{b.contents.Revision + bump, b.keys}, []int64{all.Header.Revision, all.Count}, release)
				_, err := client.Get(ctx, "any", clientv3.WithRev(before+1))
				require.ErrorIs(t, err, rpctypes.ErrCompacted, release)
				c.Kill()
			}
		}
	})
}

func TestRungRestoresEtcdsBackup(t *testing.T) {
	for _, release := range etcdReleases {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			b := save(t, rig.Etcd, release)
			rig.Each(t, func(t *testing.T, subject rig.Subject) { b.restore(t, subject, rig.Newest) })
		})
	}
}

func runTool(t *testing.T, path string, args ...string) string {
	t.Helper()
	exit := got(cluster.Command{Path: path, Args: args, Log: filepath.Join(t.TempDir(), "tool.log")}.Run(rig.Context(t)))(t)
	require.Zero(t, exit.Code, "%s %v: %s", path, args, exit)
	return exit.Output
}

// save fills a new server and takes a backup of it.
func save(t *testing.T, subject rig.Subject, release cluster.Release) backup {
	ctx, c := rig.Context(t), rig.Start(t, cluster.Config{Members: subject.Members(t, 1, release), Auth: true})
	defer c.Kill()
	b := backup{file: filepath.Join(c.Dir(), "backup.db"), compacted: fill(ctx, t, c)}
	b.contents = read(ctx, t, c, b.compacted)
	b.keys = got(got(c.Client(ctx))(t).Get(ctx, "", clientv3.WithPrefix(), clientv3.WithCountOnly()))(t).Count
	runTool(t, rig.EtcdTool(t, "etcdctl"), append(c.ClientFlags(), "--dial-timeout=30s", "snapshot", "save", b.file)...)
	return b
}

// verify has etcdutl check the file's pages and rows. Its restore checks the hash.
func (b backup) verify(t *testing.T) {
	var status struct{ Revision, TotalKey int64 }
	output := runTool(t, rig.EtcdTool(t, "etcdutl"), "snapshot", "status", "--write-out=json", b.file)
	require.NoError(t, json.Unmarshal([]byte(output), &status), output)
	require.Equal(t, b.contents.Revision, status.Revision)
	require.Equal(t, b.keys, status.TotalKey)
}

// boot starts a server from the backup.
func (b backup) boot(t *testing.T, subject rig.Subject, release cluster.Release, flags ...string) *cluster.Cluster {
	ctx, c := rig.Context(t), rig.New(t, cluster.Config{Members: subject.Members(t, 1, release), Auth: true})
	m := c.Members()[0]
	args := slices.Concat([]string{"snapshot", "restore", b.file}, m.IdentityFlags(), flags)
	if subject == rig.Etcd {
		runTool(t, rig.EtcdTool(t, "etcdutl"), args...)
	} else {
		runTool(t, string(m.Binary), append(args, "--backend="+m.Backend, "--consensus="+m.Consensus)...)
	}
	// Starting the cluster as a whole would enable authentication, were it off.
	require.NoError(t, m.Restart(ctx))
	return c
}

// restore boots a server from the backup, and compares it with the source.
func (b backup) restore(t *testing.T, subject rig.Subject, release cluster.Release) {
	ctx, c := rig.Context(t), b.boot(t, subject, release, "--bump-revision=0")
	// A login fails if authentication is off.
	got(got(c.Client(ctx))(t).Authenticate(ctx, cluster.RootUser, cluster.RootPassword))(t)

	require.Equal(t, b.contents, read(ctx, t, c, b.compacted))
	exercise(ctx, t, c, b.contents.Revision)
}
