package mvcc

import "testing"

func spanEvents(span Span, from int64, previous bool) EventQuery {
	return EventQuery{From: from, Bytes: 1 << 20, Select: func(key []byte, _ int64) (bool, bool) { return span.Contains(key), previous }}
}

func TestChangedDoesNotReadOtherKeysHistory(t *testing.T) {
	f := newFixture(t)
	f.write(func(w *Writer) { f.put(w, "a/1", "v"); f.put(w, "b/1", "v") })
	f.load(2000)
	f.write(func(w *Writer) { f.put(w, "b/1", "v"); f.put(w, "b/2", "v"); f.put(w, "c", "v") })
	const from, now = 4, 2006
	for _, test := range []struct {
		start, end string
		want       Changes
		rows       int64
	}{
		{"a/", "a0", Changes{now + 1, 0, now}, 2},
		{"b/", "b0", Changes{now - 2, now - 1, now}, 6},
		{"b/2", "", Changes{now - 1, now - 1, now}, 2},
		{"k", "l", Changes{from, now, now}, changedRows + 1},
	} {
		var got Changes
		var err error
		rows := f.reads(func() { got, err = f.Changed(NewSpan([]byte(test.start), []byte(test.end)), from) })
		if err != nil || got != test.want || rows > test.rows {
			t.Errorf("%s: got %+v, %v from %d rows; want %+v from %d", test.start, got, err, rows, test.want, test.rows)
		}
	}
}
