package timeline

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
)

// Number tells the timelines at one URL apart. They count from 1, in the order in which they began.
type Number uint64

// Sequence numbers a timeline's segments from 1. A snapshot has that of its segment.
type Sequence uint64

// folderSegments keeps the listing that finds a timeline's end short.
const folderSegments = 1000

// numbered is the name of every file and folder but four. It sorts as the numbers do.
func numbered[N ~uint64](n N) string { return fmt.Sprintf("%010d", uint64(n)) }

// String returns the timeline's number.
func (n Number) String() string { return strconv.FormatUint(uint64(n), 10) }

// Folder returns the folder that holds all of the timeline.
func (n Number) Folder() string { return numbered(n) }

func (n Number) origin() string    { return n.Folder() + "/origin" }
func (n Number) segments() string  { return n.Folder() + "/segments" }
func (n Number) snapshots() string { return n.Folder() + "/snapshots" }
func (n Number) allParts() string  { return n.Folder() + "/parts" }

func (n Number) thousand(t uint64) string { return n.segments() + "/" + numbered(t) }

func (n Number) segment(s Sequence) string {
	return n.thousand(uint64(s/folderSegments)) + "/" + numbered(s)
}

func (n Number) snapshot(s Sequence) string          { return n.snapshots() + "/" + numbered(s) }
func (n Number) parts(s Sequence) string             { return n.allParts() + "/" + numbered(s) }
func (n Number) part(s Sequence, part uint64) string { return n.parts(s) + "/" + numbered(part) }

// listed is a numbered file or folder.
type listed struct {
	number uint64
	name   string
	size   int64
}

// list returns what is numbered in a folder, in order. Anything else there is not the backup's.
func (b Backup) list(ctx context.Context, folder string) (found []listed, err error) {
	entries, err := b.Store.List(ctx, folder)
	if folder != "" {
		folder += "/"
	}
	for _, e := range entries {
		if n, err := strconv.ParseUint(e.Name, 10, 64); err == nil && numbered(n) == e.Name {
			found = append(found, listed{n, folder + e.Name, e.Size})
		}
	}
	return found, err
}

// listSegments returns the segments that exist from one through another.
func (b Backup) listSegments(ctx context.Context, n Number, first, last Sequence) (found []listed, err error) {
	folders, err := b.list(ctx, n.segments())
	for _, folder := range folders {
		if folder.number < uint64(first/folderSegments) || folder.number > uint64(last/folderSegments) {
			continue
		}
		files, err := b.list(ctx, folder.name)
		if err != nil {
			return nil, err
		}
		found = append(found, slices.DeleteFunc(files, func(f listed) bool { return f.number < uint64(first) || f.number > uint64(last) })...)
	}
	return found, err
}

// requireAll names the first file that is missing among those numbered from first through last.
func requireAll[N ~uint64](files []listed, first, last N, name func(N) string) error {
	for n := first; n <= last; n++ {
		if i := int(n - first); i >= len(files) || files[i].number != uint64(n) {
			return missing(name(n))
		}
	}
	return nil
}

// segmentOf returns the sequence of the segment that has a name.
func (n Number) segmentOf(name string) (s Sequence, is bool) {
	number, _ := strconv.ParseUint(path.Base(name), 10, 64)
	return Sequence(number), n.segment(Sequence(number)) == name
}
