package uploader

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/journal"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// broken says why a timeline cannot go on.
type broken string

func (b broken) Error() string { return string(b) }

// segments writes the history from the timeline's end to a cut: one segment, or more if it is large.
type segments struct {
	*writer
	backup timeline.Backup
	cut    *cut
	// at is where the records so far end, and entries what remains of the journal.
	at      timeline.Position
	entries []journal.Entry
	// late says that some records since the last time have no time of their own.
	late bool
}

func (w *writer) appendThrough(ctx context.Context, b timeline.Backup, c *cut) error {
	// A timeline's first segment only marks the place of its first snapshot.
	first, keep := w.end.Sequence == 0, func() error { return nil }
	incomplete := !first && !c.complete
	s := &segments{writer: w, backup: b, cut: c, at: w.end.Position, entries: c.entries, late: incomplete}
	s.at.Incomplete = incomplete
	w.records.Reset()
	if incomplete {
		// A key of the unknown stretch may name any of them.
		if err := c.addLeases(&w.records, keep); err != nil {
			return err
		}
	}
	if !first {
		if err := s.addHistory(ctx); err != nil {
			return err
		}
	}
	if !first && (!c.complete || !w.wrote) {
		w.records.ForgetLeases()
		if err := cmp.Or(c.addLeases(&w.records, keep), c.addAuth(&w.records)); err != nil {
			return err
		}
	}
	s.at.Revision, s.at.Sub, s.at.Index, s.at.Compacted = c.Revision, 0, c.Index, c.compacted
	if !c.time.After(s.at.Time) {
		s.addTime(c.Revision, s.at.Time.Add(time.Microsecond))
	} else {
		s.addTime(c.Revision, c.time)
	}
	err := s.upload(ctx)
	w.wrote = err == nil
	return err
}

func (s *segments) addHistory(ctx context.Context) error {
	// begun is the revision of the last change, which may have more.
	begun := s.at.Revision + min(s.at.Sub, 1)
	err := mvcc.ScanFrom(ctx, s.cut.view, s.at.Revision+1, s.at.Sub, s.cut.Revision, func(c mvcc.Change) error {
		s.at.Revision, s.at.Sub = c.Revision-1, c.Sub
		if c.Revision != begun {
			if begun++; c.Revision != begun {
				return lacks(begun)
			}
			s.at.Sub = 0
			s.addJournal(c.Revision - 1)
		}
		if s.records.Len() >= s.fileBytes {
			if err := s.uploadPart(ctx); err != nil {
				return err
			}
		}
		s.records.AddChange(c)
		return nil
	})
	if err == nil && begun != s.cut.Revision {
		err = lacks(begun + 1)
	}
	s.addJournal(s.cut.Revision)
	return err
}

func lacks(revision int64) error {
	return broken(fmt.Sprintf("the cluster's history has no revision %d", revision))
}

// addJournal adds the entries that come before the changes after a revision. The timeline may have
// the first few already, and repeating events in order does no harm.
func (s *segments) addJournal(revision int64) {
	for ; len(s.entries) > 0 && s.entries[0].Revision <= revision; s.entries = s.entries[1:] {
		switch e := s.entries[0]; {
		case e.Event == nil:
			if e.Late {
				s.late = true
			} else if e.Revision == revision && e.Time().After(s.at.Time) && !e.Time().After(s.cut.time) {
				s.addTime(revision, e.Time())
			}
		case e.Event.Auth == nil:
			s.records.AddLease(e.Event.Lease)
		case s.cut.complete: // or it would change users that the backup lacks
			s.records.AddAuth(e.Event.Auth)
		}
	}
}

func (s *segments) addTime(revision int64, t time.Time) {
	s.records.AddTime(revision, t, s.late)
	s.at.Time, s.late = t, false
}

// uploadPart ends a segment before the cut.
func (s *segments) uploadPart(ctx context.Context) error {
	if s.cut.complete && len(s.entries) > 0 {
		s.at.Index = max(s.at.Index, s.entries[0].Index-1)
	}
	return s.upload(ctx)
}

func (s *segments) upload(ctx context.Context) (err error) {
	keys := s.backup.Keys
	if s.at.Change, err = s.cut.fingerprint(ctx, keys, keys.Current(), s.at.Revision); err != nil {
		return err
	}
	began := time.Now()
	shared := s.shared()
	s.at.Age = shared.age()
	end, err := s.backup.Append(ctx, s.end, s.at, shared.check, &s.records)
	if err != nil {
		return err
	}
	failpoint.Reach("backup-segment")
	s.metrics.segments.Inc()
	s.end, s.endBackup = end, s.backup
	s.records.Reset()
	s.update(func(p *progress) {
		p.end, p.written, p.segments = end, began, append(p.segments, end.Written())
		p.otherKey = p.otherKey || end.Key != p.snapshot.Key
	})
	return nil
}
