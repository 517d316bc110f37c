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

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// flipSpecs damage a lone member, which has no peer to hide the damage.
func (s *suite) flipSpecs() {
	trials := map[dataPart]int{stampFiles: 4, logFiles: 10, backendFiles: 30}
	for _, part := range []dataPart{stampFiles, logFiles, backendFiles} {
		s.spec("serves no wrong data after a flipped byte in "+part.name, tags(Disks), func(f *fixture) {
			b := prepareFlips(f)
			for range trials[part] {
				b.try(b.anyByte(part))
			}
		})
	}
	s.spec("stops when a stored value has a flipped byte", tags(Disks, Quick), func(f *fixture) {
		b := prepareFlips(f)
		gomega.Expect(b.try(b.markerBytes()...)).To(gomega.BeTrue(), "the damage went unnoticed")
	})
}

// bitFlips starts one member again and again, on damaged copies of its data.
type bitFlips struct {
	f      *fixture
	member *cluster.Member
	random *rand.Rand
	// intact is a copy of the data directory, and want what it holds.
	intact string
	want   check.View
	// marker is a value that does not compress, so it can be found in the files.
	marker []byte
}

// position is one byte of a data directory.
type position struct {
	path   string
	offset int
}

func prepareFlips(f *fixture) *bitFlips {
	ginkgo.GinkgoHelper()
	m := f.setup.start(f.newest(), withSize(1), withShortLog()).Members()[0]
	b := &bitFlips{f: f, member: m, random: rand.New(rand.NewPCG(f.seed, 0)), intact: filepath.Join(f.dir, "intact")}
	for range 48 {
		b.marker = append(b.marker, byte(b.random.Uint32()))
	}
	got(f.client().Put(f.ctx(), "marker", string(b.marker)))
	f.load.start(load.Config{Leases: load.None})
	must(f.load.AwaitWrites(f.ctx(), 200))
	f.check.finish()
	f.load.Close()
	b.want = got(check.Observe(f.ctx(), m))
	must(m.Stop(f.ctx()))
	must(os.CopyFS(b.intact, os.DirFS(m.DataDir())))
	return b
}

// files returns the paths of the part's files that are not empty.
func (b *bitFlips) files(part dataPart) (paths []string) {
	must(fs.WalkDir(os.DirFS(b.intact), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && part.holds(path) && got(entry.Info()).Size() > 0 {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func (b *bitFlips) content(path string) []byte { return got(fs.ReadFile(os.DirFS(b.intact), path)) }

// anyByte picks a byte outside the long runs of zeros that files are padded with.
func (b *bitFlips) anyByte(part dataPart) position {
	paths := b.files(part)
	for {
		path := paths[b.random.IntN(len(paths))]
		content := b.content(path)
		offset := b.random.IntN(len(content))
		if slices.Max(content[max(0, offset-8):offset+1]) != 0 {
			return position{path, offset}
		}
	}
}

// markerBytes picks one byte in each copy of the marker that the backend holds.
func (b *bitFlips) markerBytes() (positions []position) {
	for _, path := range b.files(backendFiles) {
		offset := 0
		pieces := bytes.Split(b.content(path), b.marker)
		for _, before := range pieces[:len(pieces)-1] {
			offset += len(before) + len(b.marker)
			positions = append(positions, position{path, offset - 1})
		}
	}
	if len(positions) == 0 {
		ginkgo.Skip("this backend does not store values as they are")
	}
	return positions
}

// try requires that the member serves exactly what it held, or stops and says
// what is wrong and what to do. It reports whether the member stopped.
func (b *bitFlips) try(positions ...position) (stopped bool) {
	ginkgo.GinkgoHelper()
	m := b.member
	asBlockSnapshot(b.f, m, func() {
		must(m.Wipe())
		must(os.CopyFS(m.DataDir(), os.DirFS(b.intact)))
	})
	for _, at := range positions {
		mask := byte(1 + b.random.IntN(255))
		ginkgo.By(fmt.Sprintf("flipping bits %08b at offset %d of %s", mask, at.offset, at.path))
		path := filepath.Join(m.DataDir(), at.path)
		content := got(os.ReadFile(path))
		content[at.offset] ^= mask
		must(os.WriteFile(path, content, 0o600))
	}

	must(m.StartMayExit())
	alive, exited := context.WithCancel(b.f.ctx())
	defer exited()
	exits := make(chan cluster.Exit, 1)
	go func() {
		defer exited()
		exit, _ := m.AwaitExit(b.f.specContext)
		exits <- exit
	}()
	b.exercise(alive)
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
func (b *bitFlips) exercise(alive context.Context) {
	ginkgo.GinkgoHelper()
	var view check.View
	// AwaitReady would repeat a read that the damage fails, and leave no time to write.
	err := b.f.cluster.Await(alive, "the member to take clients", func(ctx context.Context) error {
		_, err := b.member.Status(ctx)
		return err
	})
	if err == nil {
		view, err = check.Observe(alive, b.member)
	}
	if err == nil {
		must(check.SameViews([]check.View{b.want, view}))
		return
	}
	for client := got(b.member.Client(b.f.ctx())); alive.Err() == nil; {
		_, _ = client.Put(alive, "next", "write")
	}
	if errors.Is(alive.Err(), context.DeadlineExceeded) {
		ginkgo.Fail("the member neither serves nor stops: " + err.Error())
	}
}
