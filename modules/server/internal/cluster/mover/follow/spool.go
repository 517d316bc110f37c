package follow

import (
	"bufio"
	"context"
	"io"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
)

// spool keeps on disk what the source changes during a seeding. It is only a head
// start: after any failure it ends early, and the mirror goes on from there.
type spool struct {
	file host.File
	// size counts the bytes of whole records.
	size atomic.Int64
	stop func()
}

func startSpool(ctx context.Context, dir Scratch, m verify.Watcher, from, maxBytes int64) (*spool, error) {
	file, err := dir.file()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	next, err := m.Watch(ctx, from)
	if err != nil {
		cancel()
		_ = file.Close() // nothing was written
		return nil, err
	}
	done := make(chan struct{})
	s := &spool{file: file, stop: func() { cancel(); <-done }}
	go func() {
		defer close(done)
		defer cancel()
		for s.size.Load() < maxBytes {
			revisions, err := next()
			if err != nil {
				return
			}
			var record wrapperspb.BytesValue
			for _, r := range revisions {
				record.Value = append(record.Value, r.Events...)
			}
			n, err := protodelim.MarshalTo(file, &record)
			if err != nil {
				return
			}
			s.size.Add(int64(n))
		}
	}()
	return s, nil
}

// drain passes on whole revisions until one round has found little that is new.
func (s *spool) drain(send func([]source.Revision) error) error {
	for read, last := int64(0), false; !last; {
		end := s.size.Load()
		last = end-read < commandBytes
		records := bufio.NewReader(io.NewSectionReader(s.file, read, end-read))
		var batch []source.Revision
		for size, more := 0, read < end; more; {
			var record wrapperspb.BytesValue
			if err := (protodelim.UnmarshalOptions{MaxSize: -1}).UnmarshalFrom(records, &record); err != nil {
				return err
			}
			revisions, err := source.Events(record.Value).Revisions()
			if err != nil {
				return err
			}
			batch, size = append(batch, revisions...), size+len(record.Value)
			_, err = records.Peek(1)
			if more = err == nil; size >= commandBytes || !more {
				if err := send(batch); err != nil {
					return err
				}
				batch, size = nil, 0
			}
		}
		read = end
	}
	return nil
}

func (s *spool) close() {
	s.stop()
	_ = s.file.Close() // it has no name, and is not read again
}
