package datadir

import (
	"errors"
	"os"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

func TestProgressOutlastsATornHalfButNotItsCluster(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	d, err := Open(t.TempDir(), Wants{})
	check(err)
	defer func() { check(d.Close()) }()
	generation, err := d.NewGeneration()
	check(err)
	check(d.Create(Stamp{Storage: version.MustParse("3.4"), Backend: "none", Consensus: "none", ClusterID: 7, MemberID: 1}, generation))
	expect := func(want consensus.Index) {
		t.Helper()
		if got, err := d.LoadProgress(); err != nil || got[2].Applied != want {
			t.Fatalf("loaded %v and %v, want index %d", got, err, want)
		}
	}
	tear := func(offsets ...int) {
		file, err := os.ReadFile(d.progressPath())
		check(err)
		for _, offset := range offsets {
			file[offset+5] ^= 1
		}
		check(os.WriteFile(d.progressPath(), file, fileMode))
	}

	expect(0)
	check(d.SaveProgress(map[consensus.ID]Progress{2: {Applied: 1000}, 3: {Term: 4}}))
	check(d.NoteProgress(map[consensus.ID]Progress{2: {Applied: 1001}}))
	tear(0)
	expect(1000)
	check(d.NoteProgress(map[consensus.ID]Progress{2: {Applied: 1002}}))
	tear(progressHalf)
	expect(1002)
	tear(0)
	expect(1002)

	check(d.SetClusterID(8))
	expect(0)
	tear(0, progressHalf)
	if _, err := d.LoadProgress(); !errors.Is(err, ErrDamaged) {
		t.Fatalf("two bad halves gave %v", err)
	}
}

func FuzzDecodeProgress(f *testing.F) {
	sound, err := encodeChecked(progressRecord{ClusterID: 7})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sound[:20])
	f.Fuzz(func(t *testing.T, first []byte) {
		file := make([]byte, 2*progressHalf)
		copy(file[:progressHalf], first)
		copy(file[progressHalf:], sound)
		if _, err := decodeProgress(file); err != nil {
			t.Fatalf("the sound half was not read: %v", err)
		}
	})
}
