package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/internal/bucket"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// restoresEach is how many revisions, and how many times, of a timeline are restored.
const restoresEach = 2

// timeline is an entry of "rung backup list".
type timeline struct {
	Number         int `json:"timeline"`
	Reason         string
	Oldest, Newest admin.BackupPoint
}

func (t timeline) has(revision int64) bool {
	return t.Oldest.Revision <= revision && revision <= t.Newest.Revision
}

func (t timeline) anyRevision(random *rand.Rand) int64 {
	return t.Oldest.Revision + random.Int64N(t.Newest.Revision-t.Oldest.Revision+1)
}

func (t timeline) flag() string { return fmt.Sprint("--timeline=", t.Number) }

// timelines returns at least one.
func (r *Runner) timelines(ctx context.Context) ([]timeline, error) {
	output, err := r.onBackup(ctx, "backup", "list", "-w", "json")
	if err != nil {
		return nil, err
	}
	var listing struct{ Timelines []timeline }
	if err := json.Unmarshal([]byte(output), &listing); err != nil || len(listing.Timelines) == 0 {
		return nil, errors.Join(fmt.Errorf("the backup lists no timeline: %s", output), err)
	}
	return listing.Timelines, nil
}

// checkBackup ends a cluster that is at rest, and compares what its backup restores with what
// its clients have seen. Once a file is damaged a command may fail, but it may not be wrong.
func (r *Runner) checkBackup(ctx context.Context) error {
	if r.store == nil {
		return nil
	}
	last, err := r.endOnceBackedUp(ctx)
	// A failed check also keeps the status from being well.
	if err := cmp.Or(r.expectNoFailedCheck(), err); err != nil {
		return err
	}
	all, err := r.timelines(ctx)
	if err != nil {
		return err
	}
	if _, err := r.onBackup(ctx, "backup", "verify"); r.unlessDamaged(err) != nil {
		return err
	}
	if err := cmp.Or(r.checkGaps(all), r.checkRetention(all)); err != nil {
		return err
	}
	// One cluster wrote at a time, so a restore should know which end is meant.
	var choice []string
	if r.store.wentBack {
		all = all[len(all)-1:]
		choice = []string{all[0].flag()}
	}
	if err := r.unlessDamaged(r.checkEnd(ctx, last, choice...)); err != nil {
		return err
	}
	for _, t := range all {
		for i := 0; i < restoresEach && t.Newest.Revision != 0; i++ {
			if err := cmp.Or(r.unlessDamaged(r.checkRevision(ctx, t)), r.unlessDamaged(r.checkTime(ctx, t))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Runner) unlessDamaged(err error) error {
	if r.store.damaged {
		return unless(err, errRefused)
	}
	return err
}

func (r *Runner) awaitBackedUp(ctx context.Context, revision int64) error {
	return r.within(ctx, "the backup did not catch up", func(ctx context.Context) error {
		return r.awaitStatus(ctx, fmt.Sprint("revision ", revision), func(s *admin.Status) bool {
			return s.Backup != nil && s.Backup.Newest.Revision >= revision && (len(s.Backup.Problems) == 0 || r.store.damaged)
		})
	})
}

// endOnceBackedUp kills the members when nothing has changed for long enough that the backup
// must have it all, and returns that state. Until then, leases may still expire.
func (r *Runner) endOnceBackedUp(ctx context.Context) (snapshotFile, error) {
	state, err := snapshotOf(ctx, r.Cluster)
	for err == nil {
		if err := r.awaitBackedUp(ctx, state.revision); err != nil {
			return state, err
		}
		sleep(ctx, time.Second)
		earlier, mend := state, r.store.bucket.Inject(bucket.Fault{Kind: bucket.Down})
		if state, err = snapshotOf(ctx, r.Cluster); err == nil && slices.Equal(state.state(), earlier.state()) {
			r.Cluster.Kill()
			sleep(ctx, r.plan.Heartbeat) // for the requests that are on their way
			mend()
			break
		}
		mend()
	}
	return state, err
}

var failedCheck = regexp.MustCompile(`the backup does not restore to the cluster's hash.*`)

func (r *Runner) expectNoFailedCheck() error {
	logs, err := filepath.Glob(filepath.Join(r.Cluster.Dir(), "m*.log"))
	for _, path := range logs {
		log, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		for _, line := range failedCheck.FindAll(log, -1) {
			if !r.store.damaged || bytes.Contains(line, []byte("a restore gives")) {
				return fmt.Errorf("the cluster's own check failed: %s", line)
			}
		}
	}
	return err
}

// checkGaps allows one for each jump of the revision, unless the plan explains any number.
func (r *Runner) checkGaps(all []timeline) error {
	p, allowed := r.plan, 1
	for _, step := range p.Steps() {
		switch step.Action {
		case Force, Restore, RestoreFromStore:
			allowed++
		case PutAllBack, ChangeDisk:
			// Each start from a copy may make the revision jump, also after a fault.
			allowed += 1 + len(step.Faults)
			for _, f := range step.Faults {
				allowed += f.Again
			}
		case Compact:
			if p.Backup.Hold != 0 {
				return nil
			}
		default:
		}
	}
	if p.Move != nil && slices.ContainsFunc(p.Move.Steps, func(s MoveStep) bool {
		return s.abandons() || slices.Contains([]MoveAction{Diverge, Outrun, Promote}, s.Action) || s.Action == CompactBoth && p.Backup.Hold != 0
	}) {
		return nil
	}
	skewed := slices.ContainsFunc(p.faults(), func(f Fault) bool { return f.Kind == SkewClock && f.By.Abs() > 30*time.Second })
	if all[len(all)-1].Number > allowed && !skewed && !r.store.damaged {
		return fmt.Errorf("the backup has a gap that no fault explains: %+v", all)
	}
	return nil
}

// checkRetention requires that a backup with one timeline reaches back as far as it should.
func (r *Runner) checkRetention(all []timeline) error {
	t, retention := all[0], r.plan.Backup.Retention
	pruned := !slices.ContainsFunc(r.store.bucket.Keys(), func(key string) bool { return strings.HasSuffix(key, "/segments/0000000000/0000000001") })
	if all[len(all)-1].Number > 1 || !pruned || r.store.damaged || hasKind(r.plan.faults(), SkewClock) {
		return nil
	}
	if kept := time.Since(t.Oldest.Time); retention == 0 || kept < retention {
		return fmt.Errorf("the retention has kept only the last %v", kept)
	}
	return nil
}

// restoreToFile returns what a restore gives, once it has compared that with the samples and the writes.
func (r *Runner) restoreToFile(ctx context.Context, flags ...string) (f snapshotFile, err error) {
	r.store.files++
	path := filepath.Join(r.Cluster.Dir(), fmt.Sprint("restored", r.store.files, ".db"))
	r.world.Logf("restoring %s with %q", path, flags)
	if _, err := r.onBackup(ctx, "snapshot", "restore", append(flags, "--backend="+r.plan.Backend, "--to-file="+path)...); err != nil {
		return f, err
	}
	if f, err = readSnapshotFile(path); err != nil {
		return f, err
	}
	if err := r.store.checkHistory(f); err != nil {
		return f, fmt.Errorf("a restore is wrong: %w; it was given %q", err, flags)
	}
	return f, nil
}

func (s *store) checkHistory(f snapshotFile) error {
	for _, kv := range f.keysAt(f.revision) {
		if kv.Lease != 0 && !slices.Contains(f.names, leaseName(kv.Lease)) {
			return fmt.Errorf("it lacks the lease of key %q", kv.Key)
		}
	}
	for _, w := range s.writes {
		if w.Revision <= f.compacted || w.Revision > f.revision {
			continue
		}
		i, found := slices.BinarySearchFunc(f.history, w.Revision, func(kv *mvccpb.KeyValue, revision int64) int { return cmp.Compare(kv.ModRevision, revision) })
		if !found || string(f.history[i].Key) != w.Key || (f.history[i].Version == 0) != (w.Kind == load.Delete) || !bytes.HasPrefix(f.history[i].Value, []byte(w.Value)) {
			return fmt.Errorf("its history lacks %s", w.Operation)
		}
	}
	// A wrong change shows in every later sample, unless it is overwritten.
	within := slices.DeleteFunc(slices.Clone(s.samples), func(at sample) bool { return at.keys == nil || at.revision < f.compacted || at.revision > f.revision })
	for _, at := range within[max(0, len(within)-3):] {
		if err := sameLines(describeKeys(f.keysAt(at.revision)), at.keys); err != nil {
			return fmt.Errorf("%w, at revision %d", err, at.revision)
		}
	}
	return nil
}

// sameLines names a line that only one side has.
func sameLines(restored, cluster []string) error {
	if slices.Equal(restored, cluster) {
		return nil
	}
	for _, line := range cluster {
		if !slices.Contains(restored, line) {
			return fmt.Errorf("it lacks the cluster's %s", line)
		}
	}
	for _, line := range restored {
		if !slices.Contains(cluster, line) {
			return fmt.Errorf("it has, unlike the cluster, %s", line)
		}
	}
	return nil
}

func (r *Runner) checkEnd(ctx context.Context, last snapshotFile, flags ...string) error {
	f, err := r.restoreToFile(ctx, flags...)
	if err != nil {
		return err
	}
	if err := sameLines(f.state(), last.state()); err != nil {
		return fmt.Errorf("a restore of the end is wrong: %w", err)
	}
	return nil
}

// pickSample returns one in a timeline, of those that suit. Failing that, it returns a revision alone.
func (s *store) pickSample(t timeline, suits func(sample) bool) (_ sample, found bool) {
	choices := slices.DeleteFunc(slices.Clone(s.samples), func(at sample) bool { return !t.has(at.revision) || !suits(at) })
	if len(choices) == 0 {
		return sample{revision: t.anyRevision(s.random)}, false
	}
	return oneOf(s.random, choices...), true
}

func (r *Runner) checkRevision(ctx context.Context, t timeline) error {
	s := r.store
	at, sampled := s.pickSample(t, func(at sample) bool { return at.keys != nil })
	f, err := r.restoreToFile(ctx, t.flag(), fmt.Sprint("--to-revision=", at.revision))
	switch {
	case err != nil:
		return err
	case f.revision != at.revision:
		return fmt.Errorf("a restore to revision %d ends at %d", at.revision, f.revision)
	case !sampled || !s.witnessed(at) || s.damaged:
		return nil
	}
	for _, other := range s.samples {
		for _, name := range other.before {
			before, after := slices.Contains(at.before, name), slices.Contains(at.after, name)
			if restored := slices.Contains(f.names, name); before == after && restored != before {
				return fmt.Errorf("a restore differs from the cluster in a lease or an account: at revision %d, it has %s: %t", at.revision, name, restored)
			}
		}
	}
	return nil
}

// unwitnessedSlack is how late a member may apply a write and still vouch for its time: it takes
// an election's timeout to miss its leader, and then allows itself 5 s, and a restore another.
const unwitnessedSlack = 8 * time.Second

// checkTime requires no write that began after a time, and each that was acknowledged before it by
// more than the leader can have been held up. A time that no leader witnessed may be refused.
func (r *Runner) checkTime(ctx context.Context, t timeline) error {
	s, slack := r.store, r.plan.Heartbeat
	for _, f := range r.plan.faults() {
		switch f.Kind {
		case SkewClock:
			return nil
		case Pause, HangDisk, SlowDisk:
			slack += f.Lasts + f.By
		default:
		}
	}
	at, sampled := s.pickSample(t, func(at sample) bool { return at.called.After(t.Oldest.Time) && at.called.Before(t.Newest.Time) })
	if sampled = sampled && s.random.IntN(3) > 0; !sampled {
		at.called = t.Oldest.Time.Add(time.Duration(s.random.Int64N(int64(t.Newest.Time.Sub(t.Oldest.Time)) + 1)))
	}
	witnessed := sampled && s.witnessed(at) && !s.damaged
	if !witnessed {
		slack += unwitnessedSlack
	}
	f, err := r.restoreToFile(ctx, t.flag(), "--to-time="+at.called.UTC().Format(time.RFC3339Nano))
	if err != nil {
		if !witnessed && strings.Contains(err.Error(), "no member knew the times") {
			return nil
		}
		return err
	}
	for _, w := range s.writes {
		switch has := w.Revision <= f.revision; {
		case !t.has(w.Revision):
		case has && w.began.Add(w.Call).After(at.called):
			return fmt.Errorf("a restore to a time has a later write: %v has %s", at.called.Sub(w.began), w.Operation)
		case !has && w.began.Add(w.Return+slack).Before(at.called):
			return fmt.Errorf("a restore to a time lacks an earlier write: %v lacks %s", at.called.Sub(w.began), w.Operation)
		}
	}
	return nil
}
