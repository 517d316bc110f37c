package scenarios

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// liveCopySpecs copy a running member's directory, as kubeadm does before an upgrade.
func (s *suite) liveCopySpecs() {
	s.spec("keeps the files that a copy has listed, and deletes them afterwards", nil, func(f *fixture) {
		if runtime.GOOS != "linux" {
			ginkgo.Skip("only Linux tells a member of a copy")
		}
		m := f.setup.startSingle(withShortLog())
		f.kv.fill(1)
		var listed []string
		list := func() {
			for _, pattern := range []string{"*", "log/*", "state-*/*"} {
				listed = append(listed, got(filepath.Glob(m.DataFile(pattern)))...)
			}
		}
		list()
		first := got(filepath.Glob(m.DataFile("log", "0*.seg")))[0]
		value := incompressible(256 << 10)
		// This copy is slow: it comes to the rest of the files only after all of the writes.
		for range 150 {
			list()
			must(got(os.Open(slices.Max(got(filepath.Glob(m.DataFile("log", "*.seg")))))).Close())
			f.kv.put("key", value)
		}
		f.kv.compact()
		got(f.client().Defragment(f.ctx(), m.ClientURL()))
		gomega.Expect(m.Log()).To(gomega.ContainSubstring("compacted Raft logs"))
		for _, path := range slices.Compact(slices.Sorted(slices.Values(listed))) {
			got(os.Lstat(path))
		}
		f.eventually(func() string { return first }).ShouldNot(gomega.BeAnExistingFile())
	})

	for _, ownDisk := range []bool{false, true} {
		s.spec("is copied under writes, and a copy starts whole or is refused"+when(ownDisk, ", with --wal-dir"), nil, func(f *fixture) {
			m := f.setup.createSingle(withShortLog())
			walDir := ""
			if ownDisk {
				walDir = setWALDir(f, m)
			}
			f.members.restart(m)
			f.versions.awaitSettled(s.newest())
			f.kv.fill(10)
			value := incompressible(300 << 10)
			copies := make([]string, 4)
			for i := range copies {
				copies[i] = got(os.MkdirTemp(f.dir, "copy"))
				args := slices.DeleteFunc([]string{"-R", m.DataDir(), walDir, copies[i]}, func(arg string) bool { return arg == "" })
				done := make(chan error, 1)
				go func() {
					output, err := exec.CommandContext(f.ctx(), "cp", args...).CombinedOutput()
					if err != nil {
						err = fmt.Errorf("%w: %s", err, output)
					}
					done <- err
				}()
				for n := 0; n < 20 || len(done) == 0 && n < 200; n++ {
					f.kv.put(fmt.Sprint("large", n%10), value)
				}
				must(<-done)
			}
			for _, copied := range copies {
				m.Kill()
				must(m.Wipe())
				must(os.Rename(filepath.Join(copied, filepath.Base(m.DataDir())), m.DataDir()))
				if ownDisk {
					must(os.RemoveAll(walDir))
					must(os.Rename(filepath.Join(copied, filepath.Base(walDir)), walDir))
				}
				expectWholeOrRefused(f, m)
			}
		})
	}
}

func expectWholeOrRefused(f *fixture, m *cluster.Member) {
	ginkgo.GinkgoHelper()
	must(m.StartMayExit())
	must(f.cluster.Await(f.ctx(), "the copy to serve or exit", func(ctx context.Context) (err error) {
		if m.Running() {
			_, err = m.Status(ctx)
		}
		return err
	}))
	if !m.Running() {
		refuses(got(m.AwaitExit(f.ctx())), "restore a backup")
		return
	}
	gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))
	got(f.client().HashKV(f.ctx(), m.ClientURL(), 0)) // it reads every row
}
