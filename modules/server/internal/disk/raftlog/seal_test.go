package raftlog

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"syscall"
	"testing"
)

// sealOffset returns where the seal of a full segment belongs.
func sealOffset(t *testing.T, im image, seq sequence) int64 {
	t.Helper()
	next, err := decodeHeader(im[seq+1])
	must(t, err)
	return next.previous
}

func TestACrashWhileChangingSegmentsLosesNothingAndEndsSealed(t *testing.T) {
	for name, point := range map[string]struct {
		written int // of the new segment's first group
		crash   func(im image, seal int64)
	}{
		"before the segment":  {0, func(im image, seal int64) { clear(im[2][seal:]); delete(im, 3) }},
		"before the seal":     {0, func(im image, seal int64) { clear(im[2][seal:]) }},
		"before the new size": {0, func(im image, seal int64) { im[2] = im[2][:seal] }},
		"within the seal":     {0, func(im image, seal int64) { im[2] = im[2][:seal+headSize-1] }},
		"after the seal":      {0, func(image, int64) {}},
		"within the group":    {100, func(image, int64) {}},
	} {
		t.Run(name, func(t *testing.T) {
			im, _ := threeSegments(t)
			im[3] = im[3][:headerSize+point.written]
			point.crash(im, sealOffset(t, im, 2))
			dir, want := im.restore(t), content{records: records(1, 8, 1, 300)}

			wantContent(t, open(t, dir, Options{ReadOnly: true}), want)
			if !maps.EqualFunc(capture(t, dir), im, bytes.Equal) {
				t.Fatal("a read-only open changed the files")
			}
			l := open(t, dir, Options{segmentSize: 1200})
			wantContent(t, l, want)
			must(t, errors.Join(l.Append(records(9, 1, 1, 300)), l.Sync()))

			dir = capture(t, dir).restore(t)
			wantContent(t, open(t, dir, Options{ReadOnly: true}), content{records: records(1, 9, 1, 300)})
			must(t, os.Remove(segmentPath(dir, 3)))
			_, err := Open(dir, Options{ReadOnly: true})
			wantError(t, err, ErrCorrupt)
		})
	}
}

func TestTheSealIsSyncedAfterTheNextSegmentAndBeforeItsFirstGroup(t *testing.T) {
	dir, first := t.TempDir(), records(1, 1, 1, 5000)
	l := open(t, dir, small)
	must(t, errors.Join(l.Append(first), l.Sync()))

	full := l.active
	full.file = hookedFile{File: full.file, onSync: func() error {
		im := capture(t, dir)
		if sealed := isSeal(im[1][full.end:], full.salt, full.end); !sealed || len(im[2]) != headerSize {
			t.Errorf("at the sync, sealed is %t and the next segment has %d bytes", sealed, len(im[2]))
		}
		return syscall.ENOSPC
	}}
	must(t, l.Append(records(2, 1, 1, 10)))
	wantError(t, l.Sync(), syscall.ENOSPC)
	wantError(t, l.Close(), syscall.ENOSPC)
	wantContent(t, open(t, dir, small), content{records: first})
}
