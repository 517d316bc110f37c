package scenarios

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/internal/cluster"
)

// putBackSpecs start members from copies of their directories.
func (s *suite) putBackSpecs() {
	s.spec("uses no revision twice when a lone member is put back from an archive", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		kept := f.kv.put("key", "kept")
		must(m.Stop(f.ctx()))
		archive := filepath.Join(f.dir, "member.tar")
		must(exec.CommandContext(f.ctx(), "tar", "-cf", archive, "-C", m.DataDir(), "member").Run())
		f.members.restart(m)
		for range 2 {
			watch := f.watches.open(f.client(), f.kv.put("other", "lost")+1)
			h := loseWrites(f, kept)
			f.watches.revisionsThrough(watch, h.seen)
			m.Kill()
			must(os.RemoveAll(filepath.Join(m.DataDir(), "member")))
			must(exec.CommandContext(f.ctx(), "tar", "-xf", archive, "-C", m.DataDir()).Run())
			f.members.restart(m)
			gomega.Expect(f.watches.next(watch).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
			h.expectNotReused(f)
			h.expectReadable(f, true)
		}
		expectNoJump(f, func() {
			must(m.Stop(f.ctx()))
			f.members.restart(m)
		})
	})

	for _, oneAway := range []bool{false, true} {
		s.spec("uses no revision twice when a cluster is put back from copies"+when(oneAway, ", beside a member that stayed down"), nil, func(f *fixture) {
			c := f.setup.start(s.newest())
			kept := f.kv.put("key", "kept")
			f.check.finish()
			must(c.Stop(f.ctx()))
			copied := c.Members()
			if oneAway {
				copied = copied[:2]
			}
			images := map[*cluster.Member]string{}
			for _, m := range copied {
				images[m] = copyData(f, m)
			}
			startAll(f, copied...)
			h := loseWrites(f, kept)
			c.Kill()
			for m, image := range images {
				putBack(m, image)
			}

			ginkgo.By("killing a copy before it has a quorum")
			must(copied[0].Start())
			f.eventually(copied[0].Log).Should(haveLineWith("the data directory is a copy"))
			copied[0].Kill()
			startAll(f, copied[0], c.Members()[2])
			must(c.Start(f.ctx()))
			h.expectNotReused(f)
			h.expectReadable(f, true)
			f.check.finish()
		})
	}

	s.spec("keeps its revisions when the members move to new disks in turn", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		expectNoJump(f, func() {
			for _, m := range c.Members() {
				must(m.Stop(f.ctx()))
				putBack(m, copyData(f, m))
				f.members.restart(m)
			}
			must(c.Stop(f.ctx()))
			must(c.Start(f.ctx()))
		})
	})
}

func expectNoJump(f *fixture, during func()) {
	ginkgo.GinkgoHelper()
	before := f.kv.put("key", "before")
	during()
	gomega.Expect(f.kv.put("key", "after")).To(gomega.Equal(before + 1))
}

// asBlockSnapshot replaces a stopped member's files so that it cannot tell them from
// the originals, as when a whole disk is put back.
func asBlockSnapshot(f *fixture, m *cluster.Member, replace func()) {
	ginkgo.GinkgoHelper()
	identity, aside := m.DataFile("identity"), filepath.Join(f.dir, "identity")
	err := os.Rename(identity, aside)
	replace()
	if !errors.Is(err, fs.ErrNotExist) { // a released build keeps none
		must(errors.Join(err, os.Rename(aside, identity)))
	}
}
