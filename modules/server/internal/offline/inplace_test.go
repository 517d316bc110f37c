package offline

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
	"github.com/rungkv/rung/modules/server/internal/release"
)

func TestTheCommandsInTheMiddleOfAReplacement(t *testing.T) {
	etcd, backup := etcddir.Dir{Path: etcddirtest.New(t, "3.6", etcddirtest.Ran)}, filepath.Join(t.TempDir(), "backup.db")
	inspect, save := []string{"inspect", "--data-dir", etcd.Path}, []string{"snapshot", "save", backup, "--data-dir", etcd.Path}
	unchanged(t, etcd.Path, func() {
		mentions(t, succeed(t, inspect...), "etcd's series", "3.6", "a772e8f007fd572b", "none")
		refuse(t, exitFailure, "etcdctl snapshot save", save...)
		refuse(t, exitFailure, "written by etcd", "migrate", "--data-dir", etcd.Path, "--backend", "other")
	})

	source := populated(t, v37)
	source.Close()
	dir, err := datadir.Open(etcd.Path, datadir.Wants{Range: release.Stamped().Range(), BesideEtcd: true})
	check(t, err)
	gen, err := dir.NewGeneration()
	check(t, errors.Join(err, os.CopyFS(gen.Path(), os.DirFS(source.Dir.Live().Path())), os.CopyFS(dir.LogPath(), os.DirFS(source.Dir.LogPath()))))
	check(t, errors.Join(dir.Create(source.Dir.Stamp(), gen), dir.Close()))
	unchanged(t, etcd.Path, func() {
		mentions(t, succeed(t, append(inspect, "-w", "json")...), `"storage_version":"3.7.0"`, `"etcd":{"series":"3.6.0"`, `"barred":false`)
		refuse(t, exitFailure, "etcdutl", save...)
	})

	check(t, etcd.Bar())
	unchanged(t, etcd.Path, func() {
		mentions(t, succeed(t, inspect...), "plain etcd exits", "Applied index")
		mentions(t, succeed(t, save...), "Saved")
		refuse(t, exitFailure, "move finalize", "migrate", "--data-dir", etcd.Path, "--target-version", "3.6")
		refuse(t, exitFailure, "move finalize", "migrate", "--data-dir", etcd.Path, "--backend", "other")
	})
}
