package raftlog

import (
	"bytes"
	"encoding/hex"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

// image is the content of a directory.
type image map[sequence][]byte

func capture(t testing.TB, dir string) image {
	t.Helper()
	found, err := listSegments(new(copying.Watcher), dir)
	must(t, err)
	im := image{}
	for _, seq := range found {
		im[seq], err = os.ReadFile(segmentPath(dir, seq))
		must(t, err)
	}
	return im
}

func (im image) restore(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for seq, data := range im {
		must(t, os.WriteFile(segmentPath(dir, seq), data, 0o600))
	}
	return dir
}

// interrupt returns what a loss of power may leave on the way from before to
// after. Either the write is under way, and any of its sectors and its change of
// size may be missing, or it is done, and any of the deletions may be.
func interrupt(random *rand.Rand, before, after image) image {
	crashed := maps.Clone(after)
	written := random.IntN(4) == 0
	for seq, old := range before {
		if after[seq] == nil && (!written || random.IntN(2) == 0) {
			crashed[seq] = old
		}
	}
	if written {
		return crashed
	}
	last := slices.Max(slices.Collect(maps.Keys(after)))
	old, data := before[last], bytes.Clone(after[last])
	if old == nil {
		old = data[:headerSize]
	}
	stale := append(bytes.Clone(old), make([]byte, len(data)-len(old))...)
	for at := 0; at < len(data); at += sectorSize {
		if end := min(at+sectorSize, len(data)); random.IntN(3) == 0 {
			copy(data[at:end], stale[at:end])
		}
	}
	if random.IntN(2) == 0 {
		data = data[:len(old)+random.IntN(min(len(data)-len(old), 1000)+1)]
	}
	crashed[last] = data
	return crashed
}

func TestACrashKeepsAWholeGroupOrNoneOfIt(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(1, 0)), t.TempDir()
	l, durable := open(t, dir, small), content{}
	kept, dropped := 0, 0
	for range 150 {
		before, next := capture(t, dir), durable
		for range 1 + random.IntN(4) {
			mutate(t, random, l, &next)
		}
		if random.IntN(6) == 0 {
			cutAtRandom(t, random, l, &next)
		}
		must(t, l.Sync())

		// The log lives on from the crashed copy, so that recovery's repairs are
		// themselves recovered from.
		crashed := interrupt(random, before, capture(t, dir))
		must(t, l.Close())
		dir = crashed.restore(t)
		inspected := read(t, open(t, dir, Options{ReadOnly: true}))
		if !maps.EqualFunc(capture(t, dir), crashed, bytes.Equal) {
			t.Fatal("a read-only open changed the files")
		}
		l = open(t, dir, small)
		wantContent(t, l, inspected)
		switch {
		case inspected.equal(next):
			kept++
		case inspected.equal(durable):
			dropped++
		default:
			t.Fatalf("recovered %v, want %v or %v", inspected, durable, next)
		}
		durable = inspected
	}
	if kept < 20 || dropped < 20 {
		t.Fatalf("%d groups were kept and %d dropped; the test should see both", kept, dropped)
	}
}

// threeSegments returns the files of a log that was synced but not closed, less
// most of their zeros, and where the groups end in the last.
func threeSegments(t testing.TB) (image, int64) {
	dir := t.TempDir()
	l := open(t, dir, Options{segmentSize: 1200})
	for part := range slices.Chunk(records(1, 12, 1, 300), 2) {
		must(t, errors.Join(l.Append(part), l.Sync()))
	}
	im := capture(t, dir)
	for seq, data := range im {
		im[seq] = data[:len(bytes.TrimRight(data, "\x00"))+64]
	}
	if len(im) != 3 {
		t.Fatalf("%d segments", len(im))
	}
	return im, l.active.end
}

// replayImage recovers without touching the disk.
func replayImage(im image) error {
	var r recovery
	for _, seq := range slices.Sorted(maps.Keys(im)) {
		if err := r.replaySegment(seq, im[seq]); err != nil {
			return err
		}
	}
	return nil
}

func TestEveryDamagedByteIsAnError(t *testing.T) {
	im, lastEnd := threeSegments(t)
	must(t, replayImage(im))
	for seq, data := range im {
		end := lastEnd
		if im[seq+1] != nil {
			end = sealOffset(t, im, seq) + headSize
		}
		for at, good := range data[:end] {
			for _, bad := range []byte{good ^ 0x01, good ^ 0xff, 0} {
				if data[at] = bad; bad != good && !errors.Is(replayImage(im), ErrCorrupt) {
					t.Fatalf("%#x in place of %#x at offset %d of segment %d went unnoticed", bad, good, at, seq)
				}
			}
			data[at] = good
		}
	}
}

func TestLostDataIsAnError(t *testing.T) {
	for name, damage := range map[string]func(image){
		"first segment":            func(im image) { delete(im, 1) },
		"middle segment":           func(im image) { delete(im, 2) },
		"newest segment":           func(im image) { delete(im, 3) },
		"two newest segments":      func(im image) { delete(im, 2); delete(im, 3) },
		"seal":                     func(im image) { clear(im[2][sealOffset(t, im, 2):]) },
		"newest and a group's end": func(im image) { clear(im[2][2*sectorSize : sealOffset(t, im, 2)]); delete(im, 3) },
		"end of a segment":         func(im image) { im[2] = im[2][:900] },
		"sector before a sync":     func(im image) { clear(im[3][headerSize:sectorSize]) },
		"swapped segments":         func(im image) { im[1], im[2] = im[2], im[1] },
		"empty file":               func(im image) { im[3] = nil },
		"all but a header":         func(im image) { im[3] = im[3][:headerSize]; delete(im, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			im, _ := threeSegments(t)
			damage(im)
			dir := im.restore(t)
			_, err := Open(dir, Options{})
			wantError(t, err, ErrCorrupt)
			if !maps.EqualFunc(capture(t, dir), im, bytes.Equal) {
				t.Fatal("a refused open changed the files")
			}
		})
	}
}

func TestCloseVouchesForTheLastGroup(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Options{})
	must(t, errors.Join(l.Append([]consensus.Record{{Index: 1, Data: make([]byte, 4000)}}), l.Close()))
	im := capture(t, dir)
	im[1][2000] ^= 1
	_, err := Open(im.restore(t), Options{})
	wantError(t, err, ErrCorrupt)
}

func TestDamageAfterOpenIsAnError(t *testing.T) {
	im, _ := threeSegments(t)
	dir := im.restore(t)
	l := open(t, dir, Options{})
	im[1][100] ^= 1
	must(t, errors.Join(os.WriteFile(segmentPath(dir, 1), im[1], 0o600), os.Remove(segmentPath(dir, 2))))
	for _, index := range []consensus.Index{1, 5} {
		_, err := l.Records(index, index+1, 0)
		wantError(t, err, ErrCorrupt)
	}
}

func TestReadOnlyCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	_, err := Open(dir+"/absent", Options{ReadOnly: true})
	wantError(t, err, os.ErrNotExist)
	l := open(t, dir, Options{ReadOnly: true})
	wantError(t, l.Append(records(1, 1, 1, 1)), ErrReadOnly)
	wantError(t, l.Reset(1, 1), ErrReadOnly)
	must(t, l.Close())
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Fatalf("found %v", entries)
	}
}

func TestFormatIsPinned(t *testing.T) {
	g := group{
		hard: consensus.HardState{Term: 3, Vote: 300, VoteTerm: 2, Commit: 7}, base: 5, baseTerm: 1, from: 8,
		records: []consensus.Record{{Index: 8, Term: 3, Kind: 1, Data: []byte("put")}},
	}
	got := hex.EncodeToString(append(header{sequence: 2, previous: 4096, salt: 9}.encode(), g.encode(nil, 9, headerSize)...))
	const want = "52554e474c4f4731" + "0200000000000000" + "0010000000000000" + "09000000" + "04771761" +
		"0e00000000000000" + "5ba3c9a7" + "f3cfdc75" + "03ac020207050108" + "030103707574" + "a5a5"
	if got != want {
		t.Fatalf("got %s", got)
	}
	if got := hex.EncodeToString(encodeSeal(9, 4096)); got != "52554e475345414c"+"00000000"+"3fb3442f" {
		t.Fatalf("got the seal %s", got)
	}
}

// FuzzRecovery feeds recovery raw bytes, and also payloads whose checksums are
// right, which random bytes would never reach.
func FuzzRecovery(f *testing.F) {
	im, _ := threeSegments(f)
	f.Add([]byte{1, 1, 1, 0, 0, 0, 1, 1, 0, 1, 'x'}, []byte{1, 1, 1, 0, 1, 1, 2}, im[1][headerSize:200])
	f.Fuzz(func(t *testing.T, first, second, rest []byte) {
		data := header{sequence: 1}.encode()
		for _, payload := range [][]byte{first, second} {
			data = append(data, frame(append(make([]byte, headSize), payload...), 0, int64(len(data)))...)
		}
		l, err := Open(image{1: append(data, rest...)}.restore(t), Options{ReadOnly: true})
		if err != nil {
			wantError(t, err, ErrCorrupt)
			return
		}
		read(t, l)
	})
}
