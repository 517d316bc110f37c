package raftlog

import (
	"slices"
	"sort"

	"github.com/rungkv/rung/modules/core/consensus"
)

// extentSize is how many bytes of small groups share one index entry.
const extentSize = 64 << 10

// span is a run of whole groups in one segment. Its bytes never change.
type span struct {
	segment    sequence
	salt       salt
	start, end int64
}

// extent says that the records in [first, last] lie in a span. Where the span
// holds an index twice, the later record counts.
type extent struct {
	span
	first, last consensus.Index
}

// extents locates consecutive records on disk.
type extents struct {
	list  []extent
	bytes int64 // of all the spans
}

// add appends the extent that holds the next records.
func (x *extents) add(e extent) {
	if n := len(x.list); n > 0 {
		if prev := &x.list[n-1]; prev.segment == e.segment && e.end-prev.start <= extentSize {
			x.bytes += e.end - prev.end
			prev.end, prev.last = e.end, e.last
			return
		}
	}
	x.list = append(x.list, e)
	x.bytes += e.end - e.start
}

// search returns the place of the first extent that reaches i.
func (x *extents) search(i consensus.Index) int {
	return sort.Search(len(x.list), func(n int) bool { return x.list[n].last >= i })
}

func (x *extents) dropAfter(last consensus.Index) {
	n := x.search(last + 1)
	if n < len(x.list) && x.list[n].first <= last {
		x.list[n].last = last
		n++
	}
	x.remove(n, len(x.list))
}

func (x *extents) dropThrough(base consensus.Index) {
	x.remove(0, x.search(base+1))
	if len(x.list) > 0 {
		x.list[0].first = max(x.list[0].first, base+1)
	}
}

func (x *extents) remove(from, to int) {
	for _, e := range x.list[from:to] {
		x.bytes -= e.end - e.start
	}
	x.list = slices.Delete(x.list, from, to)
}

// termRun says that the records from first up to the next run have one term.
type termRun struct {
	first consensus.Index
	term  consensus.Term
}

// terms holds the term of every record.
type terms []termRun

func (t *terms) add(r consensus.Record) {
	if n := len(*t); n == 0 || (*t)[n-1].term != r.Term {
		*t = append(*t, termRun{r.Index, r.Term})
	}
}

// started counts the runs that start at or before i.
func (t *terms) started(i consensus.Index) int {
	return sort.Search(len(*t), func(n int) bool { return (*t)[n].first > i })
}

func (t *terms) at(i consensus.Index) consensus.Term { return (*t)[t.started(i)-1].term }

func (t *terms) dropAfter(last consensus.Index) { *t = (*t)[:t.started(last)] }

func (t *terms) dropThrough(base consensus.Index) { *t = (*t)[max(t.started(base+1)-1, 0):] }

// recordOverhead is roughly what a record takes in memory besides its data.
const recordOverhead = 48

func weigh(records []consensus.Record) int64 {
	n := int64(len(records)) * recordOverhead
	for i := range records {
		n += int64(len(records[i].Data))
	}
	return n
}

// tail holds consecutive records in memory.
type tail struct {
	records []consensus.Record
	bytes   int64
}

func (t *tail) add(records []consensus.Record) {
	t.records = append(t.records, records...)
	t.bytes += weigh(records)
}

// through counts the records up to and including i.
func (t *tail) through(i consensus.Index) int {
	if len(t.records) == 0 || i < t.records[0].Index {
		return 0
	}
	return int(min(i-t.records[0].Index+1, consensus.Index(len(t.records))))
}

func (t *tail) after(i consensus.Index) []consensus.Record { return t.records[t.through(i):] }

func (t *tail) dropAfter(last consensus.Index) {
	n := t.through(last)
	t.forget(t.records[n:])
	t.records = t.records[:n]
}

func (t *tail) dropThrough(i consensus.Index) {
	n := t.through(i)
	t.forget(t.records[:n])
	t.records = t.records[n:]
}

// shrink drops the oldest records, but none after stored, to fit in limit.
func (t *tail) shrink(limit int64, stored consensus.Index) {
	for t.bytes > limit && t.records[0].Index <= stored {
		t.dropThrough(t.records[0].Index)
	}
}

func (t *tail) forget(records []consensus.Record) {
	t.bytes -= weigh(records)
	clear(records)
}
