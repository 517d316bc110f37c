package timeline

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"
)

// readAheadBytes bounds the files that are being downloaded or wait to be decoded, unless one is larger.
const readAheadBytes = 2 * FileBytes

// opened is a file, or the reason why it cannot be read.
type opened struct {
	name    string
	header  Header
	records []byte
	err     error
}

// readFiles calls visit with each file in order. Meanwhile it decodes the next and downloads
// a few more. The records are valid only during their visit.
func (b Backup) readFiles(ctx context.Context, files []listed, visit func(opened) error) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type download struct {
		listed
		file []byte
		err  error
		done chan struct{}
	}
	room, weight := semaphore.NewWeighted(readAheadBytes), func(f listed) int64 { return min(f.size, readAheadBytes) }
	downloads := make(chan *download, parallelReads)
	running.Go(func() {
		defer close(downloads)
		for _, f := range files {
			if room.Acquire(ctx, weight(f)) != nil {
				return
			}
			d := &download{listed: f, done: make(chan struct{})}
			running.Go(func() {
				defer close(d.done)
				d.file, d.err = b.fetch(ctx, f.name, 1<<30)
			})
			if !send(ctx, downloads, d) {
				return
			}
		}
	})

	// The channel has no buffer, so one set of records is visited while the other is filled.
	decoded := make(chan opened)
	running.Go(func() {
		defer close(decoded)
		o := opener{keys: b.Keys}
		var filled, spare []byte
		for d := range downloads {
			<-d.done
			f := opened{name: d.name, err: d.err}
			if f.err == nil {
				f.header, f.records, f.err = o.open(d.name, d.file, spare)
			}
			room.Release(weight(d.listed))
			if filled, spare = f.records, filled; !send(ctx, decoded, f) {
				return
			}
		}
	})

	for f := range decoded {
		if err := visit(f); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}

// readRecords visits those of one file, until visit returns errEnough.
func (b Backup) readRecords(ctx context.Context, name string, visit func(*record) error) (h Header, err error) {
	err = b.readFiles(ctx, []listed{{name: name}}, func(f opened) error {
		if h = f.header; f.err != nil {
			return f.err
		}
		return visitRecords(name, f.records, visit)
	})
	if errors.Is(err, errEnough) {
		return h, nil
	}
	return h, err
}

// follows returns an error unless a file names another as the one before it.
func (h Header) follows(before Header) error {
	if h.Previous != before.digest {
		return otherTimeline(h, before)
	}
	return nil
}
