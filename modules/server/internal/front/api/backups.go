package api

import (
	"cmp"
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/base/timing"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

const (
	maxBackups        = 16
	maxWaitingBackups = 64
	// backupPatience is how long a client may take nothing of its backup.
	backupPatience = 5 * time.Minute
)

var errBackupStalled = status.Errorf(codes.Aborted, "rung: this backup was not read for %v; ask for it again", backupPatience)

// Backups streams each backup from a view of its own. A view keeps the backend from
// reusing space, so their number is bounded, and a stalled client loses its view.
type Backups struct {
	// Sending is held for as long as a view.
	Sending  *limit.Queue
	Duration timing.Histogram
}

// NewBackups returns backups of which none is being sent.
func NewBackups() *Backups {
	return &Backups{
		Sending:  limit.NewQueue("backups", maxBackups, maxWaitingBackups),
		Duration: timing.NewHistogram("etcd_disk_backend_snapshot_duration_seconds", "Time to write and send a backup.", 0.01, 17),
	}
}

// send sends a backup of a view that present returns after the call began.
func (b *Backups) send(ctx context.Context, present func() (backend.View, error), send func(*pb.SnapshotResponse) error) error {
	if err := b.Sending.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.Duration.Since(timing.Now())
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// Nothing but its client ends a send, so another goroutine holds the view.
	messages := make(chan *pb.SnapshotResponse)
	var failure error
	go func() {
		defer close(messages)
		defer b.Sending.Release(1)
		failure = produceBackup(ctx, present, messages)
	}()
	var err error
	for m := range messages {
		if err == nil {
			if err = send(m); err != nil {
				cancel()
			}
		}
	}
	return cmp.Or(err, failure)
}

func produceBackup(ctx context.Context, present func() (backend.View, error), messages chan<- *pb.SnapshotResponse) error {
	view, err := present()
	if err != nil {
		return err
	}
	defer func() { _ = view.Close() }() // a failure to read has been reported
	measured, err := backup.Measure(ctx, view)
	if err != nil {
		return err
	}
	return measured.Send(ctx, func(m *pb.SnapshotResponse) error {
		select {
		case messages <- m:
			return ctx.Err()
		case <-time.After(backupPatience):
			return errBackupStalled
		}
	})
}
