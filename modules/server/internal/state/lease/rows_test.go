package lease

import (
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBackupAndRewrite(t *testing.T) {
	b, err := backendtest.New().Batch()
	must(t, err)
	defer b.Discard()
	export := func() (records []Record) {
		must(t, Export(b, func(r Record) error { records = append(records, r); return nil }))
		return records
	}
	want := []Record{{ID: 1, TTL: 10}, {ID: -1, TTL: MaxTTL}}
	for _, record := range want {
		must(t, Import(b, record))
	}
	if got := export(); !slices.Equal(got, want) {
		t.Errorf("exported %v, want %v", got, want)
	}
	if Import(b, Record{TTL: 5}) == nil || Import(b, Record{ID: 2, TTL: MaxTTL + 1}) == nil {
		t.Error("imported an invalid lease")
	}

	must(t, putRow(b, &recordpb.Lease{Id: 1, Ttl: 10, TimeLeft: 4000}))
	for _, wantChanged := range []bool{true, false} {
		value, _, err := b.Get(tables.Leases, rowKey(1))
		must(t, err)
		value, changed, err := DropTimeLeft(value)
		if err != nil || changed != wantChanged {
			t.Fatalf("changed = %v, %v; want %v", changed, err, wantChanged)
		}
		must(t, b.Put(tables.Leases, rowKey(1), value))
	}
	if got := export()[0]; got != (Record{ID: 1, TTL: 10}) {
		t.Errorf("after the rewrite: %v", got)
	}

	must(t, b.Put(tables.Leases, rowKey(1), []byte{0xff}))
	if NewTable(published.New()).Writer().Load(b) == nil {
		t.Error("loaded a damaged row")
	}
}
