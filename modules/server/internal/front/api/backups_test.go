package api

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// slowReader takes one message of a backup for each value sent to next.
type slowReader struct {
	next chan struct{}
	done chan error
	file []byte
}

func readSlowly(t *testing.T, b *Backups, m *statetest.Member) *slowReader {
	r := &slowReader{next: make(chan struct{}), done: make(chan error, 1)}
	go func() {
		r.done <- b.send(t.Context(), m.Machine.View, func(response *pb.SnapshotResponse) error {
			r.file = append(r.file, response.Blob...)
			<-r.next
			return nil
		})
	}()
	synctest.Wait()
	return r
}

func (r *slowReader) finish(t *testing.T, wantRevision int64) {
	t.Helper()
	close(r.next)
	statetest.Check(t, <-r.done)
	opened, err := backup.Open(t.Context(), bytes.NewReader(r.file), int64(len(r.file)), backup.Options{})
	statetest.Check(t, err)
	if s, err := opened.Status(t.Context()); err != nil || s.Revision != wantRevision {
		t.Errorf("the backup is at revision %d, want %d (%v)", s.Revision, wantRevision, err)
	}
}

// backedUp runs test on a member whose backup takes several messages.
func backedUp(t *testing.T, test func(*testing.T, *Backups, *statetest.Member)) {
	synctest.Test(t, func(t *testing.T) {
		m := statetest.Found(t, release.Stamped().Version())
		m.Apply(statetest.Put("large", string(make([]byte, 2<<20))))
		b := NewBackups()
		if test(t, b, m); !b.Sending.TryAcquire(maxBackups) {
			t.Error("a view is still held")
		}
	})
}

func TestEachSlowReaderGetsItsOwnWrites(t *testing.T) {
	backedUp(t, func(t *testing.T, b *Backups, m *statetest.Member) {
		readers := map[int64]*slowReader{}
		for i := range maxBackups {
			m.Apply(statetest.Put(fmt.Sprint(i), "v"))
			readers[m.Keys.Revision()] = readSlowly(t, b, m)
		}
		m.Compact(m.Keys.Revision())
		waiting := readSlowly(t, b, m)
		for range 3 {
			time.Sleep(backupPatience - time.Second)
			for _, r := range readers {
				r.next <- struct{}{}
			}
		}
		if synctest.Wait(); len(waiting.file) > 0 {
			t.Error("one backup too many did not wait")
		}
		for revision, r := range readers {
			r.finish(t, revision)
		}
		waiting.finish(t, m.Keys.Revision())
	})
}

func TestAStalledReaderLosesItsView(t *testing.T) {
	backedUp(t, func(t *testing.T, b *Backups, m *statetest.Member) {
		stalled := readSlowly(t, b, m)
		time.Sleep(backupPatience + time.Second)
		statetest.Check(t, b.Sending.Acquire(t.Context(), maxBackups))
		b.Sending.Release(maxBackups)
		close(stalled.next)
		if err := <-stalled.done; !errors.Is(err, errBackupStalled) {
			t.Errorf("the stalled reader got %v", err)
		}
	})
}

func TestAFailedSendEndsABackup(t *testing.T) {
	backedUp(t, func(t *testing.T, b *Backups, m *statetest.Member) {
		gone, sends := errors.New("the client has gone"), 0
		err := b.send(t.Context(), m.Machine.View, func(*pb.SnapshotResponse) error { sends++; return gone })
		if !errors.Is(err, gone) || sends != 1 {
			t.Errorf("got %v after %d sends", err, sends)
		}
	})
}
