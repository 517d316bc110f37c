package raftlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"weak"

	"github.com/rungkv/rung/modules/core/consensus"
)

// Records implements [consensus.Log]. The data of several records never exceeds
// maxBytes. The caller owns the slice, but not the data.
func (l *Log) Records(from, to consensus.Index, maxBytes int) ([]consensus.Record, error) {
	for {
		p := page{next: from, to: to, room: maxBytes}
		if err := l.fill(&p); !errors.Is(err, errRewritten) {
			if err != nil {
				return nil, err
			}
			return p.records, nil
		}
	}
}

// errRewritten means that records were replaced during a read, which must start
// again so as not to mix two histories.
var errRewritten = errors.New("the log was rewritten during a read")

// page gathers the result of one call of Records.
type page struct {
	records  []consensus.Record
	next, to consensus.Index
	room     int
	rewrites uint64 // the log's count when the first record was located
}

func (p *page) done() bool { return p.next >= p.to }

// take adds what it can of records, which start at p.next.
func (p *page) take(records []consensus.Record) {
	n := 0
	for ; n < len(records) && !p.done(); n++ {
		p.room -= len(records[n].Data)
		if p.room < 0 && len(p.records)+n > 0 {
			p.to = p.next
			break
		}
		p.next++
	}
	p.records = append(p.records, records[:n]...)
}

func (l *Log) fill(p *page) error {
	for {
		e, err := l.takeOrLocate(p)
		if err != nil || p.done() {
			return err
		}
		records, err := l.cache.load(l.dir, e)
		if errors.Is(err, fs.ErrNotExist) {
			// Unless the log still points there, a cut has overtaken the read.
			if now, err := l.takeOrLocate(p); err != nil || p.done() {
				return err
			} else if now.segment != e.segment {
				continue
			}
			return corrupt(segmentPath(l.dir, e.segment), errors.New("the file is missing"))
		}
		if err != nil {
			return err
		}
		if p.take(records[p.next-e.first:]); p.done() {
			return nil
		}
	}
}

// takeOrLocate completes p from memory, or else says where on disk it goes on.
func (l *Log) takeOrLocate(p *page) (extent, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch {
	case len(p.records) > 0 && p.rewrites != l.rewrites:
		return extent{}, errRewritten
	case p.next <= l.base:
		return extent{}, consensus.ErrCompacted
	case p.to > l.last+1:
		return extent{}, consensus.ErrUnavailable
	case p.done():
		return extent{}, nil
	}
	p.rewrites = l.rewrites
	if recent := l.tail.after(p.next - 1); len(recent) > 0 && recent[0].Index == p.next {
		p.take(recent)
		return extent{}, nil
	}
	return l.extents.list[l.extents.search(p.next)], nil
}

// extentCache keeps the extent last read until the garbage collector wants it,
// for callers that read old records one at a time.
type extentCache struct {
	mu     sync.Mutex
	latest weak.Pointer[loadedExtent]
}

type loadedExtent struct {
	extent
	records []consensus.Record
}

// load returns the records in [e.first, e.last]. The slice is shared.
func (c *extentCache) load(dir string, e extent) ([]consensus.Record, error) {
	c.mu.Lock()
	hit := c.latest.Value()
	c.mu.Unlock()
	if hit != nil && hit.extent == e {
		return hit.records, nil
	}
	records, err := readExtent(segmentPath(dir, e.segment), e)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = weak.Make(&loadedExtent{e, records})
	return records, nil
}

func readExtent(path string, e extent) ([]consensus.Record, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the Raft log: %w", err)
	}
	defer func() { _ = f.Close() }() // nothing was written
	data := make([]byte, e.end-e.start)
	if _, err := f.ReadAt(data, e.start); errors.Is(err, io.EOF) {
		return nil, corrupt(path, errShort)
	} else if err != nil {
		return nil, fmt.Errorf("read the Raft log: %w", err)
	}
	records := make([]consensus.Record, e.last-e.first+1)
	var g group
	for offset := e.start; offset < e.end; {
		size, err := g.decode(data[offset-e.start:], e.salt, offset)
		if err != nil {
			return nil, corrupt(path, fmt.Errorf("at offset %d %w", offset, err))
		}
		for _, r := range g.records {
			if e.first <= r.Index && r.Index <= e.last {
				records[r.Index-e.first] = r
			}
		}
		offset += int64(size)
	}
	return records, nil
}
