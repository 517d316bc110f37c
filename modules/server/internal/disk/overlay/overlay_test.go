package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
)

func randomKey(random *rand.Rand) []byte {
	return []byte{byte(random.IntN(6)), byte(random.IntN(3))}[:1+random.IntN(2)]
}

// write makes the same random changes for the same seed.
func write(t *testing.T, to backend.Backend, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	err := storage.Write(to, func(b backend.Batch) (err error) {
		for range random.IntN(30) {
			if table, key := backend.Table(random.IntN(3)), randomKey(random); random.IntN(3) == 0 {
				err = errors.Join(err, b.Delete(table, key))
			} else {
				err = errors.Join(err, b.Put(table, key, fmt.Appendf(nil, "%*d", random.IntN(2)*minBlockBytes/2, random.Uint32())))
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// read describes the answers to the same random reads for the same seed.
func read(t *testing.T, from backend.Reader, seed uint64) (answers []string) {
	random := rand.New(rand.NewPCG(seed, 1))
	for range 20 {
		table, bounds := backend.Table(random.IntN(3)), [][]byte{nil, nil}
		for i := range bounds {
			if random.IntN(2) == 0 {
				bounds[i] = randomKey(random)
			}
		}
		answers = append(answers, fmt.Sprint(from.Get(table, randomKey(random))))
		rows := from.Cursor(table, bounds[0], bounds[1])
		for range 20 {
			move := rows.Next
			if random.IntN(5) == 0 {
				move = func() bool { return rows.Seek(randomKey(random)) }
			}
			answer := "none"
			if move() {
				answer = fmt.Sprintf("%x %s", rows.Key(), rows.Value())
			}
			answers = append(answers, answer)
		}
		if err := rows.Close(); err != nil {
			t.Fatal(err)
		}
	}
	return answers
}

func TestAnOverlayReadsLikeABackendWithTheSameWrites(t *testing.T) {
	for seed := range uint64(100) {
		base, model := backendtest.New(), backendtest.New()
		write(t, base, seed)
		write(t, model, seed)
		view, _ := base.View()
		overlay := New(view)
		overlay.maxMemory = 1 << (seed % 16) // from a file for each write to none
		var views [][2]backend.View
		for batch := range uint64(3) {
			write(t, overlay, seed+1000<<batch)
			write(t, model, seed+1000<<batch)
			got, _ := overlay.View()
			want, _ := model.View()
			views = append(views, [2]backend.View{got, want})
		}
		for i, pair := range views {
			if got, want := read(t, pair[0], seed), read(t, pair[1], seed); !slices.Equal(got, want) {
				t.Fatalf("seed %d, view %d: got\n%q, want\n%q", seed, i, got, want)
			}
		}
	}
}

func TestWritesStayInMemoryWhenTheTemporaryDirectoryIsFull(t *testing.T) {
	const room = 4 << 20
	var usual syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual)
	if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: usual.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual) }()

	base, _ := backendtest.New().View()
	overlay := New(base)
	overlay.maxMemory = room / 2 // the first file fits, and the merged ones do not
	value := func(key byte) []byte { return bytes.Repeat([]byte{key}, room/2) }
	for key := range byte(4) {
		if err := storage.Write(overlay, func(b backend.Batch) error { return b.Put(0, []byte{key}, value(key)) }); err != nil {
			t.Fatal(err)
		}
	}
	view, _ := overlay.View()
	for key := range byte(4) {
		if got, _, err := view.Get(0, []byte{key}); err != nil || !bytes.Equal(got, value(key)) {
			t.Errorf("row %d has %d bytes: %v", key, len(got), err)
		}
	}
}
