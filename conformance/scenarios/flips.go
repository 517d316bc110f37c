package scenarios

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/check"
	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/load"
)

// flipSpecs damage a lone member, which has no peer to hide the damage.
func (s *suite) flipSpecs() {
	trials := map[dataPart]int{stampFiles: 4, logFiles: 10, backendFiles: 30}
	for _, part := range []dataPart{stampFiles, logFiles, backendFiles} {
		s.spec("serves no wrong data after a flipped byte in "+part.name, tags(Disks), func(w *world) {
			f := w.prepareFlips()
			for range trials[part] {
				f.try(f.anyByte(part))
			}
		})
	}
	s.spec("stops when a stored value has a flipped byte", tags(Disks, Quick), func(w *world) {
		f := w.prepareFlips()
		gomega.Expect(f.try(f.markerBytes()...)).To(gomega.BeTrue(), "the damage went unnoticed")
	})
}

// flips starts one member again and again, on damaged copies of its data.
type flips struct {
	*world
	member *cluster.Member
	random *rand.Rand
	// intact is a copy of the data directory, and want what it holds.
	intact string
	want   check.View
	// marker is a value that does not compress, so it can be found in the files.
	marker []byte
}

// spot is one byte of a data directory.
type spot struct {
	path   string
	offset int
}

func (w *world) prepareFlips() *flips {
	ginkgo.GinkgoHelper()
	m := w.start(w.newest(), withSize(1), withShortLog()).Members()[0]
	f := &flips{world: w, member: m, random: rand.New(rand.NewPCG(w.seed, 0)), intact: filepath.Join(w.dir, "intact")}
	for range 48 {
		f.marker = append(f.marker, byte(f.random.Uint32()))
	}
	got(w.client().Put(w.step(), "marker", string(f.marker)))
	w.startLoad(load.Config{Leases: load.None})
	must(w.load.AwaitWrites(w.step(), 200))
	w.finish()
	w.load.Close()
	f.want = got(check.Observe(w.step(), m))
	must(m.Stop(w.step()))
	must(os.CopyFS(f.intact, os.DirFS(m.DataDir())))
	return f
}

// files returns the paths of the part's files that are not empty.
func (f *flips) files(part dataPart) (paths []string) {
	must(fs.WalkDir(os.DirFS(f.intact), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && part.holds(path) && got(entry.Info()).Size() > 0 {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func (f *flips) content(path string) []byte { return got(fs.ReadFile(os.DirFS(f.intact), path)) }

// anyByte picks a byte outside the long runs of zeros that files are padded with.
func (f *flips) anyByte(part dataPart) spot {
	paths := f.files(part)
	for {
		path := paths[f.random.IntN(len(paths))]
		content := f.content(path)
		offset := f.random.IntN(len(content))
		if slices.Max(content[max(0, offset-8):offset+1]) != 0 {
			return spot{path, offset}
		}
	}
}

// markerBytes picks one byte in each copy of the marker that the backend holds.
func (f *flips) markerBytes() (spots []spot) {
	for _, path := range f.files(backendFiles) {
		offset := 0
		pieces := bytes.Split(f.content(path), f.marker)
		for _, before := range pieces[:len(pieces)-1] {
			offset += len(before) + len(f.marker)
			spots = append(spots, spot{path, offset - 1})
		}
	}
	if len(spots) == 0 {
		ginkgo.Skip("this backend does not store values as they are")
	}
	return spots
}

// try requires that the member serves exactly what it held, or stops and says
// what is wrong and what to do. It reports whether the member stopped.
func (f *flips) try(spots ...spot) (stopped bool) {
	ginkgo.GinkgoHelper()
	m := f.member
	must(m.Wipe())
	must(os.CopyFS(m.DataDir(), os.DirFS(f.intact)))
	for _, at := range spots {
		mask := byte(1 + f.random.IntN(255))
		ginkgo.By(fmt.Sprintf("flipping bits %08b at offset %d of %s", mask, at.offset, at.path))
		path := filepath.Join(m.DataDir(), at.path)
		content := got(os.ReadFile(path))
		content[at.offset] ^= mask
		must(os.WriteFile(path, content, 0o600))
	}

	must(m.StartMayExit())
	alive, exited := context.WithCancel(f.step())
	defer exited()
	exits := make(chan cluster.Exit, 1)
	go func() {
		defer exited()
		exit, _ := m.AwaitExit(f.specContext)
		exits <- exit
	}()
	f.exercise(alive)
	m.Kill()

	exit := <-exits
	if exit.Code == -1 {
		return false
	}
	gomega.Expect(exit.Code).To(gomega.Equal(1), "%s", exit)
	gomega.Expect(exit.Output).To(gomega.MatchRegexp(`(?sm)^rung: .*(corrupt|damaged).*(restore|replace)`), "%s", exit)
	return true
}

// exercise reads all that the member holds. If that fails, the member must stop
// by its next writes.
func (f *flips) exercise(alive context.Context) {
	ginkgo.GinkgoHelper()
	var view check.View
	// AwaitReady would repeat a read that the damage fails, and leave no time to write.
	err := f.cluster.Await(alive, "the member to take clients", func(ctx context.Context) error {
		_, err := f.member.Status(ctx)
		return err
	})
	if err == nil {
		view, err = check.Observe(alive, f.member)
	}
	if err == nil {
		must(check.SameViews([]check.View{f.want, view}))
		return
	}
	for client := got(f.member.Client(f.step())); alive.Err() == nil; {
		_, _ = client.Put(alive, "next", "write")
	}
	if errors.Is(alive.Err(), context.DeadlineExceeded) {
		ginkgo.Fail("the member neither serves nor stops: " + err.Error())
	}
}
