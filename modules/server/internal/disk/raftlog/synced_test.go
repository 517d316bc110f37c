package raftlog

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// killedLog returns the files of a log that was killed a while after its second
// group, and where that group begins and ends.
func killedLog(t *testing.T, after time.Duration) (im image, synced []byte, start, end int64) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		l := open(t, dir, Options{})
		must(t, l.Append(records(1, 3, 1, 700)))
		must(t, l.Sync())
		start = l.active.end
		synctest.Wait()
		must(t, l.Append(records(4, 3, 1, 700)))
		must(t, l.Sync())
		time.Sleep(after)
		synctest.Wait()
		var err error
		synced, err = os.ReadFile(filepath.Join(dir, syncedName))
		must(t, err)
		im, end = capture(t, dir), l.active.end
	})
	return im, synced, start, end
}

func restoreWith(t *testing.T, im image, synced []byte) string {
	dir := im.restore(t)
	must(t, os.WriteFile(filepath.Join(dir, syncedName), synced, 0o600))
	return dir
}

func TestAnEndThatIsBlankedOrCutOffIsAnError(t *testing.T) {
	im, synced, _, end := killedLog(t, 2*syncedLag)
	for at := int64(headerSize); at < end; at += 304 {
		cut := im[1][:at:at]
		for _, data := range [][]byte{cut, append(cut, make([]byte, int64(len(im[1]))-at)...)} {
			for _, readOnly := range []bool{true, false} {
				dir := restoreWith(t, image{1: data}, synced)
				_, err := Open(dir, Options{ReadOnly: readOnly})
				wantError(t, err, ErrCorrupt)
				if !bytes.Equal(capture(t, dir)[1], data) {
					t.Fatal("the refusal changed the segment")
				}
			}
		}
	}
}

func TestTheVeryLastSyncIsRecordedInPlace(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Options{})
	must(t, l.Append(records(1, 3, 1, 700)))
	must(t, l.Sync())
	must(t, os.Truncate(segmentPath(dir, 1), l.active.end-1))
	_, err := Open(dir, Options{ReadOnly: true})
	wantError(t, err, ErrCorrupt)
}

func TestACopyThatReadsTheSyncedEndLastOpens(t *testing.T) {
	im, synced, start, _ := killedLog(t, syncedLag)
	if last := open(t, restoreWith(t, image{1: im[1][:start]}, synced), Options{}).Bounds().Last; last != 3 {
		t.Fatalf("the copy ends at index %d", last)
	}
}

func TestASyncedEndThatIsTornOrOutOfDateRefusesNothing(t *testing.T) {
	im, synced, _, _ := killedLog(t, 2*syncedLag)
	for _, torn := range [][]byte{nil, synced[:10], make([]byte, syncedSize), bytes.Repeat([]byte{0x7f}, syncedSize)} {
		open(t, restoreWith(t, im, torn), Options{})
	}

	// A release that does not know the file goes on writing, and leaves it as it was.
	dir := restoreWith(t, im, synced)
	l := open(t, dir, small)
	for range 20 {
		must(t, l.Append(records(l.Bounds().Last, 2, 2, 700)))
		must(t, l.Sync())
		must(t, l.Compact(l.Bounds().Last-2))
		wantContent(t, open(t, restoreWith(t, capture(t, dir), synced), Options{}), read(t, l))
	}
}

func FuzzSyncedEnd(f *testing.F) {
	f.Add(syncedEnd{1, 2, 3}.encode(anywhere))
	f.Fuzz(func(t *testing.T, b []byte) {
		if e := decodeSynced(b, anywhere); e != (syncedEnd{}) && !bytes.HasPrefix(b, e.encode(anywhere)) {
			t.Fatalf("%x was read as %+v", b, e)
		}
	})
}

// BenchmarkNoteSynced measures what the record adds to a sync.
func BenchmarkNoteSynced(b *testing.B) {
	l := open(b, b.TempDir(), Options{})
	for b.Loop() {
		l.syncedFile.note(l.active.syncedEnd())
	}
}
