package uploader

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// farBehind is a problem even while no upload has failed.
const farBehind = 30 * time.Second

// Status returns what this member knows of the backup.
func (u *Uploader) Status() *admin.BackupStatus {
	u.mu.Lock()
	s, leaderProblem, rival := u.known, u.leaderProblem, u.rival
	s.MemberProblem = cmp.Or(u.keyProblem, u.storeProblem)
	u.mu.Unlock()
	s.URL, s.Key = u.cfg.URL.String(), string(u.keys.Load().Current())

	if since, behind := u.cfg.Journal.Passed(s.Newest.Revision, s.Newest.Time); behind {
		s.BehindSeconds = max(u.cfg.Host.Now().Sub(since), 0).Seconds()
	}
	if w := u.leading.Load(); w != nil {
		end := w.shared().end
		if since, behind := u.cfg.Journal.FirstAfter(end.Index); behind && !end.IsZero() {
			s.BehindSeconds = max(s.BehindSeconds, u.cfg.Host.Now().Sub(since).Seconds()) // leases and users have no revisions
		}
		s.Problems = w.runner.Problems()
		if s.Check.Problem != "" {
			s.Problems = append(s.Problems, "the last check failed, so a new snapshot was taken: "+s.Check.Problem)
		}
		if len(s.Problems) == 0 && s.BehindSeconds > farBehind.Seconds() {
			s.Problems = []string{slowProblem(s)}
		}
		if rival != "" {
			s.Problems = append(s.Problems, rival)
		}
	} else if leaderProblem != "" {
		s.Problems = []string{leaderProblem}
	}
	return &s
}

func slowProblem(s admin.BackupStatus) string {
	if s.Uploaded > s.Newest.Revision {
		return fmt.Sprintf("timeline %d cannot be restored until its first snapshot has been uploaded", s.Timeline)
	}
	return "the store is too slow for the cluster's writes"
}

func (u *Uploader) askLeader(ctx context.Context) {
	leader := u.cfg.Leadership.Current().Leader
	if leader == 0 || leader == u.cfg.Self {
		return
	}
	theirs, err := u.cfg.Ask(ctx, leader)
	if err != nil || u.leading.Load() != nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	switch u.leaderProblem = ""; {
	case theirs == nil:
		u.leaderProblem = "nothing is uploaded, because the leader runs without --backup-to"
	case theirs.Timeline == 0: // it has yet to reach the store
		u.known.Problems = theirs.Problems
	default:
		u.known, u.known.BehindSeconds = *theirs, 0
	}
}

// tryStore finds out whether a follower could reach the store if it led. It returns the time until the next try.
func (u *Uploader) tryStore(ctx context.Context) time.Duration {
	var err error
	if u.leading.Load() == nil {
		_, err = u.cfg.Store.List(ctx, "")
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	former := u.storeProblem
	if u.storeProblem = ""; err == nil || ctx.Err() != nil {
		return pruneInterval
	}
	if u.storeProblem = "cannot reach the store, and would upload nothing if it led: " + err.Error(); u.storeProblem != former {
		u.cfg.Logger.Warn("cannot reach the backup's store, and would upload nothing as the leader", "error", err)
	}
	return urgentPause
}

// publish shows the writer's progress.
func (u *Uploader) publish(p progress) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := &u.known
	s.Timeline, s.Uploaded = uint64(p.start.Timeline), p.end.Revision
	s.Check = admin.BackupCheck{BackupPoint: admin.BackupPoint{Revision: p.check.Revision, Time: p.check.Time}, Problem: p.check.Problem}
	if !p.snapshot.IsZero() {
		if s.Newest = p.end.Point(); s.Oldest.Revision == 0 {
			s.Oldest = p.snapshot.Point()
		}
	}
}

// describe shows what a listing tells of the cluster's timelines.
func (u *Uploader) describe(all []timeline.Timeline, own timeline.Timeline) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := &u.known
	s.Oldest, s.Gap = admin.BackupPoint{}, admin.BackupGap{}
	if !own.Restorable() {
		s.Newest = admin.BackupPoint{}
	}
	u.rival = ""
	if rival, found := own.Rival(all); found {
		u.rival = fmt.Sprintf("timeline %s at this URL holds another history than this cluster's timeline %s, so a restore needs --timeline. "+
			"If this cluster has lost its data, restore it from timeline %[1]s; otherwise move the folder %[3]s away", rival.Number, own.Number, rival.Number.Folder())
	}
	origin := own.Start.Origin
	if origin.Reason != "" && origin.Follows == 0 && own.End.Age < u.cfg.Retention {
		s.Gap = admin.BackupGap{Until: own.Start.Point(), Reason: origin.Reason}
	}
	for _, t := range all {
		if t.Number == origin.Follows {
			s.Gap = admin.BackupGap{After: t.End.Point(), Until: own.Start.Point(), Reason: origin.Reason}
		}
		ours := t.Number == own.Number || t.Precedes(own)
		if ours && t.Start.Origin.Damaged { // nothing before it can be promised
			if s.Oldest = (admin.BackupPoint{}); !own.Restorable() {
				s.Newest = admin.BackupPoint{}
			}
		}
		if ours && t.Restorable() {
			if s.Oldest.Revision == 0 {
				s.Oldest = t.Oldest.Point()
			}
			if !own.Restorable() {
				s.Newest = t.End.Point()
			}
		}
	}
}
