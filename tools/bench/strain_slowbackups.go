package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

const scratchCopies = "scratch copies"

// slowBackups has ten clients read a backup of 50,000 keys of 1 KB at 20 MB/s.
// Each asks after a write of its own, which its backup must hold.
var slowBackups = overload{
	name: "slow-backups", members: 1,
	targets: []target{nearEtcd(elapsed), atMost(scratchCopies, 1)},
	run: func(ctx context.Context, s *strain) error {
		const readers, apart = 10, 150 * time.Millisecond
		if err := s.fill(ctx, 50_000*s.size, func(int) string { return randomValue(1000) }); err != nil {
			return err
		}
		return s.measure(ctx, func(ctx context.Context) error {
			copies := 0
			_, err := repeat(ctx, 1, func(ctx context.Context, _ int) error {
				copies = max(copies, len(s.Members()[0].ScratchFiles()))
				return pause(20 * time.Millisecond)(ctx)
			}, func(ctx context.Context) (err error) {
				var reading sync.WaitGroup
				defer reading.Wait()
				for n := 0; n < readers && err == nil; n++ {
					reading.Go(func() { s.count(s.readBackupSlowly(ctx, key(n))) })
					err = pause(apart)(ctx)
				}
				return err
			})
			s.record(scratchCopies, float64(copies))
			return err
		})
	},
}

func (s *strain) readBackupSlowly(ctx context.Context, key string) error {
	const piece, period = 1_000_000, 50 * time.Millisecond
	written := randomValue(32)
	if _, err := s.client(0).Put(ctx, key, written); err != nil {
		return err
	}
	backup, err := s.client(0).Snapshot(ctx)
	if err != nil {
		return err
	}
	tick, found := time.Tick(period), false
	// Each piece is read behind the end of the one before.
	for buffer := make([]byte, len(written)+piece); err == nil; copy(buffer, buffer[piece:]) {
		<-tick
		_, err = io.ReadFull(backup, buffer[len(written):])
		found = found || bytes.Contains(buffer, []byte(written))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	if err == nil && !found {
		err = errors.New("a backup lacks a write that was acknowledged before it")
	}
	return errors.Join(err, backup.Close())
}
