package move

import (
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// releasedRows are as the released build of 3.7.100 writes them. Members compare hashes
// of these bytes.
var releasedRows = map[string]State{
	"0a080801100118012200": {Phase: Seeding, Stamp: Stamp{1, 1}},
	"0a38080710031802220b09bc0a00000000000010282a100100000000000000020000000000000030013804400648075008580962037768796805": {
		Phase: Detached, Stamp: Stamp{3, 2}, Source: Source{0xabc, 40}, Promised: []consensus.ID{1, 2}, Whole: true,
		Pieces: 4, Snapshot: 5, Final: 6, Verified: 7, Trailed: 8, PauseMicros: 9, Reason: "why",
	},
}

var someSafeguards = []Safeguards{{Key: "key"}, {Closed: true}, {Discarded: 12}, {PasswordsUnchecked: true}}

// store saves a state, and returns its row.
func (f *follower) store(s State) []byte {
	f.t.Helper()
	f.must(storage.Write(f.backend, func(b backend.Batch) error { return f.Writer().save(b, s) }))
	return f.row(s)
}

// row returns the stored row, which has to hold the given state.
func (f *follower) row(want State) (row []byte) {
	f.t.Helper()
	f.must(storage.Read(f.backend, func(view backend.View) error {
		if s, err := Read(view); err != nil || !reflect.DeepEqual(s, want) || !reflect.DeepEqual(f.Writer().Current(), want) {
			return errors.Join(err, fmt.Errorf("the stored state is %+v, and that in memory %+v; want %+v", s, f.Writer().Current(), want))
		}
		value, _, err := view.Get(tables.Move, stateKey)
		row = slices.Clone(value)
		return err
	}))
	return row
}

func TestARowWithoutSafeguardsIsThatOfTheReleasedBuild(t *testing.T) {
	f := newFollower(t)
	for want, s := range releasedRows {
		row := f.store(s)
		if hex.EncodeToString(row) != want {
			t.Errorf("%+v is stored as %x, and not as %s", s, row, want)
		}
		if _, changed, err := DropSafeguards(row); changed || err != nil {
			t.Errorf("a migration changes %x: %v", row, err)
		}
	}
}

func TestBothWaysDownLeaveTheRowOfTheReleasedBuild(t *testing.T) {
	f := newFollower(t)
	for want, plain := range releasedRows {
		for _, safeguards := range someSafeguards {
			s := plain
			s.Safeguards = safeguards
			if row, changed, err := DropSafeguards(f.store(s)); !changed || err != nil || hex.EncodeToString(row) != want {
				t.Errorf("a migration rewrites %+v as %x, and not as %s: %v", s, row, want, err)
			}
			f.must(storage.Write(f.backend, f.Writer().ForgetSafeguards))
			if row := f.row(plain); hex.EncodeToString(row) != want {
				t.Errorf("a downgrade rewrites %+v as %x, and not as %s", s, row, want)
			}
		}
	}
}

func TestAnUnknownPhaseIsDamage(t *testing.T) {
	f := newFollower(t)
	f.store(State{Phase: Abandoned})
	f.must(storage.Write(f.backend, func(b backend.Batch) error { return write(b, State{Phase: Abandoned + 1}) }))
	if storage.Read(f.backend, func(view backend.View) error { return f.Writer().Load(view) }) == nil {
		t.Fatalf("it loads the phase %d", f.Writer().Current().Phase)
	}
}
