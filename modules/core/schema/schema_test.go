package schema_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

const cursors, items, extras backend.Table = 0, 1, 2

var v1, v2, v3, v4 = version.MustParse("1.0"), version.MustParse("2.0"), version.MustParse("3.0"), version.MustParse("4.0")

// suffix is a field that is a fixed ending. The endings nest, so they come off
// only in the right order.
func suffix(name string, since version.Version, lossy bool) schema.Field {
	ending := []byte("+" + name)
	return schema.Field{
		Name: name, Since: since, Lossy: lossy,
		Up: func(_, row []byte) ([]byte, bool, error) {
			return slices.Concat(row, ending), !bytes.Contains(row, ending), nil
		},
		Down: func(_, row []byte) ([]byte, bool, error) {
			lowered, had := bytes.CutSuffix(row, ending)
			return lowered, had, nil
		},
	}
}

func declaration() []schema.Table {
	return []schema.Table{
		{ID: cursors, Name: "cursors", Since: v1, Local: true},
		{ID: items, Name: "items", Since: v1, Fields: []schema.Field{suffix("d", v4, false), suffix("b", v2, true)}},
		{ID: extras, Name: "extras", Since: v3, Fields: []schema.Field{suffix("x", v4, false)}},
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var declared = must(schema.New(cursors, declaration()...))

func filled(ending string) *memory {
	m := newMemory()
	for i := range 10 {
		m.rows[address{items, fmt.Sprint(i)}] = "row" + ending
	}
	return m
}

func newest() *memory {
	m := filled("+b+d")
	m.rows[address{extras, "e"}] = "extra+x"
	return m
}

func runDown(attempt uint64) schema.Run {
	return schema.Run{Plan: must(declared.Plan(v4, v1)), Attempt: attempt, Limit: schema.Volume{Rows: 3, Bytes: 1 << 20}}
}

func wantOldest(t *testing.T, m *memory) {
	t.Helper()
	if !maps.Equal(m.table(items), filled("").table(items)) || len(m.table(extras)) > 0 {
		t.Fatalf("rows are not in the oldest form: %v", m.rows)
	}
}

func TestWrongDeclarationsAreRefused(t *testing.T) {
	for says, spoil := range map[string]func([]schema.Table){
		"no way down":        func(ts []schema.Table) { ts[1].Fields[0].Down = nil },
		"needs a release":    func(ts []schema.Table) { ts[1].Fields[0].Since = version.Version{} },
		"name and a release": func(ts []schema.Table) { ts[2].Since = version.Version{} },
		"1 is declared":      func(ts []schema.Table) { ts[2].ID = items },
		`"d" is declared`:    func(ts []schema.Table) { ts[1].Fields[1].Name = "d" },
		"cursors' table":     func(ts []schema.Table) { ts[0].Local = false },
	} {
		tables := declaration()
		spoil(tables)
		if _, err := schema.New(cursors, tables...); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestPlans(t *testing.T) {
	for _, tc := range []struct {
		from, to version.Version
		want     string
	}{
		{v4, v1, "[rewrite items.d (4.0.0) drop table extras (3.0.0) drop field items.b (2.0.0)]"},
		{v4, v3, "[rewrite extras.x (4.0.0) rewrite items.d (4.0.0)]"},
		{v3, v2, "[drop table extras (3.0.0)]"},
		{v1, v4, "[rewrite items.b (2.0.0) rewrite items.d (4.0.0) rewrite extras.x (4.0.0)]"},
		{v2, v3, "[]"},
		{v2, v2, "[]"},
	} {
		if got := fmt.Sprint(must(declared.Plan(tc.from, tc.to)).Steps); got != tc.want {
			t.Errorf("%s to %s: %s, want %s", tc.from, tc.to, got, tc.want)
		}
	}
	if _, err := declared.Plan(v2, version.Version{}); err == nil {
		t.Error("a plan to no version was made")
	}
}

func TestRunResumesAfterEveryBatch(t *testing.T) {
	m := newest()
	var p schema.Progress
	for batches := 0; batches == 0 || !p.Done(); batches++ {
		run, surveyed, err := runDown(1).Survey(t.Context(), m)
		if err != nil || surveyed.Total != 21 || surveyed.Scanned != p.Scanned || surveyed.Percent() == 100 {
			t.Fatalf("before batch %d: %+v, %v", batches, surveyed, err)
		}
		if p = must(run.Advance(m)); p.Scanned-surveyed.Scanned > 3 {
			t.Fatalf("a batch took %d rows", p.Scanned-surveyed.Scanned)
		}
	}
	wantOldest(t, m)
	if again := must(runDown(1).Advance(m)); p.Changed != 21 || again != p {
		t.Fatalf("finished at %+v, and went on to %+v", p, again)
	}
}

func TestByteLimitStillTakesOneRow(t *testing.T) {
	run := runDown(1)
	run.Limit.Bytes = 1
	if p := must(run.Advance(newest())); p.Scanned != 1 {
		t.Fatalf("%+v", p)
	}
}

func TestRepeatedDowngradeStartsOver(t *testing.T) {
	for name, repeat := range map[string]func(*memory) schema.Run{
		"new attempt": func(*memory) schema.Run { return runDown(2) },
		"forgotten":   func(m *memory) schema.Run { return must(runDown(1), declared.Forget(m)) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newest()
			must(runDown(1).Advance(m))
			m.rows[address{items, "0"}] = "row+b+d"
			if err := repeat(m).Finish(t.Context(), m, nil); err != nil {
				t.Fatal(err)
			}
			wantOldest(t, m)
		})
	}
}

func TestEstimateMatchesTheRunAndWritesNothing(t *testing.T) {
	m := newest()
	e := must(runDown(1).Plan.Estimate(t.Context(), m))
	if e.Rewritten != (schema.Volume{Rows: 10, Bytes: 80}) || e.Dropped != (schema.Volume{Rows: 11, Bytes: 28}) || e.DiskNeeded != 100 {
		t.Errorf("%+v", e)
	}
	if !maps.Equal(m.rows, newest().rows) {
		t.Error("the estimate wrote")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := runDown(1).Plan.Estimate(ctx, m); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: %v", err)
	}
}

func TestLowerEncodesForEachRelease(t *testing.T) {
	for to, want := range map[version.Version]string{v1: "row", v2: "row+b", v3: "row+b"} {
		if got, changed, err := declared.Lower(items, to)(nil, []byte("row+b+d")); string(got) != want || !changed || err != nil {
			t.Errorf("at %s: %q, %v, %v", to, got, changed, err)
		}
	}
	if declared.Lower(items, v4) != nil {
		t.Error("the newest release needs a rewrite")
	}
}

// stamp records the form of a row at the moment of each change.
type stamp struct {
	m       *memory
	at      version.Version
	changes []string
}

func (s *stamp) StorageVersion() version.Version { return s.at }

func (s *stamp) SetStorageVersion(v version.Version) error {
	if v != s.at {
		s.at, s.changes = v, append(s.changes, v.String()+" "+s.m.rows[address{items, "9"}])
	}
	return nil
}

func TestStorageVersionIsNeverBelowTheRows(t *testing.T) {
	s := &stamp{m: filled(""), at: v1}
	if err := schema.Migrate(t.Context(), schema.Run{Plan: must(declared.Plan(v1, v4))}, s.m, s); err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(s.m.table(items), newest().table(items)) {
		t.Fatalf("after going up: %v", s.m.rows)
	}
	if err := schema.Migrate(t.Context(), runDown(1), s.m, s); err != nil {
		t.Fatal(err)
	}
	if want := []string{"4.0.0 row", "1.0.0 row"}; !slices.Equal(s.changes, want) {
		t.Fatalf("got %q, want %q", s.changes, want)
	}
}

func TestGuard(t *testing.T) {
	at, key := v2, []byte("k")
	b := declared.Guard(newMemory(), func() version.Version { return at })
	for name, err := range map[string]error{"undeclared put": b.Put(9, key, nil), "undeclared delete": b.Delete(9, key), "early put": b.Put(extras, key, nil)} {
		if !errors.Is(err, schema.ErrUndeclared) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := errors.Join(b.Put(items, key, nil), b.Delete(extras, key)); err != nil {
		t.Error(err)
	}
	at = v3
	if err := b.Put(extras, key, nil); err != nil {
		t.Error(err)
	}
}
