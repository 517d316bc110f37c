package disk

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// shell starts a script in a fresh directory on a disk. "sync FILE" is fsync.
func shell(t *testing.T, calls Calls, before func(*Disk), script string) (*Disk, *cluster.Process) {
	t.Helper()
	if !Supported() {
		t.Skip("needs seccomp's user notification")
	}
	g, top := gomega.NewWithT(t), t.TempDir()
	dir := filepath.Join(top, "data")
	g.Expect(os.Mkdir(dir, 0o700)).To(gomega.Succeed())
	d, err := New(dir, calls)
	g.Expect(err).NotTo(gomega.HaveOccurred())
	before(d)
	p, err := cluster.Command{
		Path: "sh", Args: []string{"-c", script}, Env: []string{"LC_ALL=C"},
		Dir: dir, Log: filepath.Join(top, "log"), Prepare: d.Attach,
	}.Start()
	g.Expect(err).NotTo(gomega.HaveOccurred())
	t.Cleanup(func() {
		p.Kill()
		g.Expect(d.Close()).To(gomega.Succeed())
	})
	return d, p
}

func files(t *testing.T, d *Disk) map[string]string {
	t.Helper()
	found := map[string]string{}
	paths, _ := filepath.Glob(filepath.Join(d.dir, "*"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		found[filepath.Base(path)] = strings.TrimSpace(string(content))
	}
	return found
}

func TestOnlyWhatWasSyncedSurvives(t *testing.T) {
	g := gomega.NewWithT(t)
	d, p := shell(t, Syncs, func(*Disk) {}, `
		echo synced >appended; echo old >replaced; echo kept >removed; echo lost >empty
		sync appended replaced removed .
		echo more >>appended
		echo new >draft; sync draft; mv draft replaced
		rm removed
		echo lost >unnamed; sync unnamed`)
	g.Expect(p.Wait(t.Context())).To(gomega.Equal(cluster.Exit{}))
	now, cancel := context.WithCancel(t.Context())
	cancel()
	g.Expect(d.CutPower(now, p.Kill, nil)).To(gomega.Equal(2))
	g.Expect(files(t, d)).To(gomega.Equal(map[string]string{"appended": "synced", "replaced": "old", "removed": "kept", "empty": ""}))
}

func TestASyncThatHangsHasNoEffect(t *testing.T) {
	g := gomega.NewWithT(t)
	d, p := shell(t, Syncs, func(d *Disk) { d.Hang() }, `echo lost >file; exec sync . file`)
	g.Expect(d.CutPower(t.Context(), p.Kill, nil)).To(gomega.BeZero())
	g.Expect(files(t, d)).To(gomega.BeEmpty())
}

func TestAFullDiskRefusesTheChosenFiles(t *testing.T) {
	g := gomega.NewWithT(t)
	fill := func(d *Disk) { d.Fill(func(path string) bool { return path == "full" }) }
	d, p := shell(t, SyncsAndWrites, fill, `echo some content >other; cat other | tee full`)
	g.Expect(p.Wait(t.Context())).To(gomega.HaveField("Output", gomega.ContainSubstring("No space left")))
	g.Expect(files(t, d)).To(gomega.Equal(map[string]string{"other": "some content", "full": ""}))
	g.Expect(d.Refused()).To(gomega.BeNumerically(">", 0))
}

func TestATearKeepsSomeWholeSectors(t *testing.T) {
	const sectors = 64
	g := gomega.NewWithT(t)
	written := bytes.Repeat([]byte{1}, sectors*sectorSize)
	content, lost := survivors(bytes.Clone(written[:sectorSize]), written, KeepSome(rand.New(rand.NewPCG(1, 2))))
	g.Expect(lost).To(gomega.BeNumerically("~", sectors/2, sectors/4))
	g.Expect(bytes.Count(content, []byte{1})).To(gomega.Equal((sectors - lost) * sectorSize))
	g.Expect(content[:sectorSize]).To(gomega.Equal(written[:sectorSize]))
}
