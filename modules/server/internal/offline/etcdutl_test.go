package offline

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func conversionOf(t *testing.T, series string, kind etcddirtest.Kind) Conversion {
	t.Helper()
	dir := etcddir.Dir{Path: etcddirtest.New(t, series, kind)}
	dir.WALDir = etcddirtest.MoveWAL(t, dir.Path)
	data, _, err := dir.Find()
	check(t, err)
	set := engines.Set{Backends: drivers, Consensus: []consensus.Driver{module{name: statetest.Consensus}}}
	return Conversion{Env: Env{Stderr: io.Discard, Release: release.Stamped(), Engines: set}, Dir: dir, Data: data}
}

func converted(t *testing.T, series string, kind etcddirtest.Kind) *statetest.Member {
	t.Helper()
	c := conversionOf(t, series, kind)
	unchanged(t, filepath.Dir(c.Dir.Path), func() { check(t, c.Check(t.Context())) })
	_, err := c.Run(t.Context())
	check(t, err)
	return statetest.Open(t, c.Dir.Path)
}

func TestAConversionGivesWhatARestoreDoes(t *testing.T) {
	for _, series := range etcddirtest.Series {
		restore := func(flags ...string) *statetest.Member {
			path, backup := t.TempDir(), etcddir.Dir{Path: etcddirtest.New(t, series, etcddirtest.Ran)}.DatabasePath()
			succeed(t, append([]string{"snapshot", "restore", backup, "--skip-hash-check", "--data-dir", path}, flags...)...)
			return statetest.Open(t, path)
		}
		first, second, bumped := converted(t, series, etcddirtest.Restored), converted(t, series, etcddirtest.RestoredSecond), converted(t, series, etcddirtest.Bumped)
		every := append(dataTables, tables.Progress, tables.Cluster)
		statetest.Equal(t, first.Rows(every...), second.Rows(every...))
		statetest.Equal(t, first.Rows(dataTables...), restore().Rows(dataTables...))
		statetest.Equal(t, bumped.Rows(dataTables...), restore("--bump-revision=1000", "--mark-compacted").Rows(dataTables...))

		self, _ := second.Members.Current().Named("m2")
		if s := second.Dir.Stamp(); s.MemberID != self.ID || s.ClusterID == bumped.Dir.Stamp().ClusterID || bumped.Keys.Revision() != 1004 {
			t.Errorf("%s: stamp %+v; bumped to %+v", series, s, bumped.Keys.Summary())
		}
	}
}

func TestAConversionStopsIfEtcdHasRunMeanwhile(t *testing.T) {
	c := conversionOf(t, "3.7", etcddirtest.Restored)
	check(t, os.WriteFile(filepath.Join(c.Dir.WALDir, "0.tmp"), nil, 0o600))
	unchanged(t, c.Dir.Path, func() {
		if _, err := c.Run(t.Context()); err == nil {
			t.Error("it was converted")
		}
	})
}
