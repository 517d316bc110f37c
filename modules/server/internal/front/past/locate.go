package past

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// findFor bounds the search of the backup, and findBrieflyFor one whose answer the journal has too.
const (
	findFor        = 25 * time.Second
	findBrieflyFor = 5 * time.Second
)

var errNoBackup = errors.New("this member runs without --backup-to")

func unavailable(format string, args ...any) error {
	return status.Errorf(codes.OutOfRange, "rung: "+format, args...)
}

// locate gives a page its revisions.
func (r *Reader) locate(ctx context.Context, request admin.KeysRequest, page *admin.KeysPage) (err error) {
	page.Revision = request.Revision
	if request.Time != nil {
		if page.Revision, page.Reached, err = r.revisionAt(ctx, *request.Time); err != nil {
			return err
		}
	}
	if page.Current = r.Keys.Revision(); page.Revision == 0 {
		page.Revision = page.Current
	}
	for _, revision := range []int64{page.Revision, request.Since} {
		if revision > page.Current {
			return unavailable("revision %d is in the future: the cluster is at revision %d", revision, page.Current)
		}
		if gap, found := r.Keys.GapAround(revision); found {
			return unavailable("this cluster never had revision %d: it jumped from %d to %d, as it does after a restore", revision, gap.After, gap.End)
		}
	}
	if request.Since != 0 && request.Since < page.Revision {
		return status.Errorf(codes.InvalidArgument, "rung: an undo that began at revision %d cannot go back to the later revision %d", request.Since, page.Revision)
	}
	if page.FromBackup = page.Revision < r.Keys.CompactRevision(); !page.FromBackup || !request.Locate {
		return nil
	}
	if r.Copies == nil {
		return r.compacted(page.Revision, errNoBackup)
	}
	if _, err := r.Copies.find(ctx, page.Revision); err != nil {
		return r.compacted(page.Revision, err)
	}
	return nil
}

func (r *Reader) compacted(revision int64, inBackup error) error {
	return unavailable("revision %d has been compacted: the history has revisions %d to %d, and %v", revision, r.Keys.CompactRevision(), r.Keys.Revision(), inBackup)
}

// revisionAt prefers the backup's times, which are the same for every member and for a restore.
func (r *Reader) revisionAt(ctx context.Context, t time.Time) (revision int64, reached time.Time, err error) {
	now := r.Host.Now()
	if t.After(now) {
		return 0, reached, unavailable("%s is in the future: this member's clock shows %s", timeline.FormatTime(t), timeline.FormatTime(now))
	}
	revision, reached, known := r.RevisionAt(t)
	err = errNoBackup
	// To the backup, the zero time means its end.
	if r.Copies != nil && t.IsZero() {
		err = errors.New("the backup is not that old")
	} else if r.Copies != nil {
		patience := findFor
		if known {
			patience = findBrieflyFor
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		var point Point
		if point, err = r.Copies.cfg.Find(ctx, 0, t); err == nil {
			return point.Revision, point.Time, nil
		}
	}
	if known {
		return revision, reached, nil
	}
	return 0, reached, unavailable("the revision at %s is not known: %s, and %v. --to-revision takes any from %d to %d",
		timeline.FormatTime(t), r.knownTimes(t, now), err, max(r.Keys.CompactRevision(), 1), r.Keys.Revision())
}

// knownTimes says from when on the journal has times again, after one that it lacks.
func (r *Reader) knownTimes(unknown, known time.Time) string {
	if _, _, ok := r.RevisionAt(known); !ok {
		return "this member has yet to catch up with its leader"
	}
	for known.Sub(unknown) > time.Millisecond {
		middle := unknown.Add(known.Sub(unknown) / 2)
		if _, _, ok := r.RevisionAt(middle); ok {
			known = middle
		} else {
			unknown = middle
		}
	}
	return fmt.Sprintf("this member remembers times from %s", timeline.FormatTime(known))
}
