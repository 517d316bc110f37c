package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// The entries of a sample's archive. Each of its points has an expectation, NAME.txt.
const (
	storeEntry = "store"
	keyEntry   = "public-sample.key"

	publicNotice = "# PUBLIC: these keys are test data in Rung's source. Never encrypt anything else with them.\n"
)

// The points of a sample, in order. Its second snapshot follows the first.
const (
	revisionPoint = "revision"
	timePoint     = "time"
	endPoint      = "end"
)

const (
	// targetSection holds the flag that restores a point.
	targetSection    section = "target"
	recentSection    section = "recent revisions"
	beforeGapSection section = "revisions before the gap"
)

// sample is a frozen continuous backup, with one timeline and two snapshots.
type sample struct {
	encrypted bool
	archive   string
}

func (r repository) samples() []sample {
	dir := filepath.Join(r.testdata(), "continuous")
	return []sample{{true, filepath.Join(dir, "format1-encrypted.tar.gz")}, {false, filepath.Join(dir, "format1-unencrypted.tar.gz")}}
}

func storeURL(unpacked string) string { return "file://" + filepath.Join(unpacked, storeEntry) }

// keyFlag is taken by the server and by the offline commands.
func (s sample) keyFlag(unpacked string) string {
	if s.encrypted {
		return "--backup-key-file=" + filepath.Join(unpacked, keyEntry)
	}
	return "--backup-unencrypted"
}

// freezeSample writes a sample's archive with the newest release.
func freezeSample(ctx context.Context, root repository, s sample, dir string) error {
	f := fixture{release: admin.Releases().Newest().Version, backend: "pebble", consensus: "etcdraft"}
	binary, err := root.binary(f.release)
	if err != nil {
		return err
	}
	c, m, err := newCluster(f, binary, dir, founderAlone)
	if err != nil {
		return err
	}
	w := sampleWriter{script: script{ctx: ctx, fixture: f, cluster: c}, sample: s, member: m, staged: filepath.Join(dir, "staged")}
	if err := errors.Join(w.write(), c.Close()); err != nil {
		return err
	}
	archive, err := pack(os.DirFS(w.staged))
	if err != nil {
		return err
	}
	return create(s.archive, archive)
}

// sampleWriter leaves an archive's files in staged. As with a fixture, the expectations are what
// the process that took the writes served.
type sampleWriter struct {
	script
	sample sample
	member *cluster.Member
	staged string
}

func (w *sampleWriter) write() (err error) {
	if err := errors.Join(os.Mkdir(w.staged, 0o700), w.cluster.Start(w.ctx)); err != nil {
		return err
	}
	if w.client, err = w.member.Client(w.ctx); err != nil {
		return err
	}
	for _, step := range []func() error{w.leaveGap, w.turnOn, w.toRevision, w.secondSnapshot, w.interrupt, w.toTime, w.toEnd} {
		if err := step(); err != nil {
			return err
		}
	}
	if err := w.member.Stop(w.ctx); err != nil || !w.sample.encrypted {
		return err
	}
	keys, err := os.ReadFile(filepath.Join(w.staged, keyEntry))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(w.staged, keyEntry), append([]byte(publicNotice), keys...), 0o600)
}

// leaveGap writes what the first snapshot holds, and restores the member from a file.
func (w *sampleWriter) leaveGap() error {
	c, ctx, file := w.client, w.ctx, filepath.Join(w.cluster.Dir(), backupEntry)
	return errors.Join(
		errOf(c.UserAdd(ctx, "alice", "first")),
		errOf(c.UserAdd(ctx, "carol", "gone")),
		errOf(c.UserAddWithOptions(ctx, "nopass", "", &clientv3.UserAddOptions{NoPassword: true})),
		errOf(c.UserAdd(ctx, "dave", "gone")),
		errOf(c.RoleAdd(ctx, "reader")),
		errOf(c.RoleAdd(ctx, "unused")),
		errOf(c.RoleGrantPermission(ctx, "reader", "base/", "base0", clientv3.PermissionType(clientv3.PermRead))),
		errOf(c.UserGrantRole(ctx, "alice", "reader")),
		w.grant(1, 100*time.Hour), w.grant(2, 200*time.Hour), w.grant(5, 500*time.Hour),
		w.put("base/changed", "one"),
		w.put("base/changed", "two"),
		w.compact(0),
		w.put("base/\x00\xff", "\x00\xfe\xff"),
		w.put("base/leased", "kept", clientv3.WithLease(1)),
		w.put("base/revoked", "goes with its lease", clientv3.WithLease(2)),
		w.put("base/deleted", "x"),
		errOf(c.Delete(ctx, "base/deleted")),

		saveBackup(ctx, c, file), w.member.Stop(ctx), w.member.Wipe(),
		errOf(offline(ctx, w.member, append([]string{"snapshot", "restore", file, "--data-dir=" + w.member.DataDir(),
			"--backend=" + w.fixture.backend, "--consensus=" + w.fixture.consensus}, identity...)...)),
		w.member.Restart(ctx),
		w.put("base/changed", "after the gap"),
	)
}

func (w *sampleWriter) turnOn() error {
	return errors.Join(w.keygen(), w.restart(), w.awaitSnapshots(1))
}

func (w *sampleWriter) toRevision() error {
	c, ctx := w.client, w.ctx
	err := errors.Join(
		w.put("base/empty", ""),
		w.grant(3, 300*time.Hour),
		errOf(c.UserAdd(ctx, "bob", "builder")),
		errOf(c.UserGrantRole(ctx, "bob", "reader")),
		errOf(c.Txn(ctx).Then(clientv3.OpPut("tail/leased", "kept", clientv3.WithLease(3)), clientv3.OpDelete("base/changed"), clientv3.OpPut("tail/one", "1")).Commit()),
	)
	if err != nil {
		return err
	}
	return w.mark(revisionPoint, func(revision int64) string { return fmt.Sprint("--to-revision=", revision) })
}

// secondSnapshot follows from a new key, or else from a retention that ends. The member
// restarts without it before the first snapshot is past it.
func (w *sampleWriter) secondSnapshot() error {
	if err := w.put("base/changed", "before the second snapshot"); err != nil {
		return err
	}
	if w.sample.encrypted {
		return errors.Join(w.keygen("--rotate"), w.awaitSnapshots(2))
	}
	return errors.Join(w.restart("--backup-retention=5s"), w.awaitSnapshots(2))
}

// interrupt makes changes without the backup, which learns of them only from the whole sets of
// leases and users that follow a start. It waits for those, which would hide the next changes' records.
func (w *sampleWriter) interrupt() error {
	w.member.Flags = nil
	return errors.Join(
		w.member.Restart(w.ctx), errOf(w.client.Revoke(w.ctx, 5)), errOf(w.client.UserDelete(w.ctx, "dave")),
		w.restart(), w.put("base/changed", "after the interruption"), errOf(w.awaitUpload()),
	)
}

func (w *sampleWriter) toTime() error {
	c, ctx := w.client, w.ctx
	err := errors.Join(
		errOf(c.Revoke(ctx, 2)),
		errOf(c.UserChangePassword(ctx, "alice", "second")),
		errOf(c.UserDelete(ctx, "carol")),
		errOf(c.RoleDelete(ctx, "unused")),
		w.put(longKey, strings.Repeat("long ", 1000)),
	)
	if err != nil {
		return err
	}
	return w.mark(timePoint, func(int64) string { return "--to-time=" + time.Now().UTC().Format(time.RFC3339Nano) })
}

func (w *sampleWriter) toEnd() error {
	c, ctx := w.client, w.ctx
	err := errors.Join(
		w.grant(4, 400*time.Hour),
		errOf(c.RoleAdd(ctx, "writer")),
		errOf(c.RoleGrantPermission(ctx, "writer", "tail/one", "", clientv3.PermissionType(clientv3.PermReadWrite))),
		errOf(c.UserGrantRole(ctx, "bob", "writer")),
		w.put("base/deleted", "again", clientv3.WithLease(4)),
		w.compact(2),
		w.put(lastKey, "acknowledged"),
	)
	if err != nil {
		return err
	}
	return errors.Join(w.mark(endPoint, func(int64) string { return "--timeline=1" }), w.awaitSnapshots(2))
}

func (w *sampleWriter) keygen(flags ...string) error {
	if !w.sample.encrypted {
		return nil
	}
	return errOf(offline(w.ctx, w.member, append([]string{"backup", "keygen", filepath.Join(w.staged, keyEntry)}, flags...)...))
}

func (w *sampleWriter) restart(flags ...string) error {
	w.member.Flags = append(flags, "--backup-to="+storeURL(w.staged), w.sample.keyFlag(w.staged))
	return w.member.Restart(w.ctx)
}

func (w *sampleWriter) awaitSnapshots(want int) error {
	return w.cluster.Await(w.ctx, fmt.Sprint(want, " snapshots"), func(context.Context) error {
		found, err := filepath.Glob(filepath.Join(w.staged, storeEntry, "*", "snapshots", "*"))
		if err == nil && len(found) != want {
			err = fmt.Errorf("there are %d", len(found))
		}
		return err
	})
}

// awaitUpload returns the present revision, once the backup has it.
func (w *sampleWriter) awaitUpload() (int64, error) {
	now, err := w.client.Get(w.ctx, "any")
	if err != nil {
		return 0, err
	}
	return now.Header.Revision, w.cluster.Await(w.ctx, "the backup to catch up", func(ctx context.Context) error {
		status, err := admin.NewClient(w.client.ActiveConnection()).Status(ctx)
		if err == nil && (status.Backup == nil || status.Backup.Newest.Revision != now.Header.Revision) {
			err = fmt.Errorf("it is at %+v", status.Backup)
		}
		return err
	})
}

// mark writes the expectation of the present state.
func (w *sampleWriter) mark(point string, flag func(revision int64) string) error {
	revision, err := w.awaitUpload()
	if err != nil {
		return err
	}
	seen, err := observePoint(w.ctx, w.member)
	if err != nil {
		return err
	}
	seen.add(targetSection, "%s", flag(revision))
	return create(filepath.Join(w.staged, point+".txt"), []byte(seen.String()))
}

// observePoint is observe for what a continuous backup holds. It cannot walk through every
// revision, because of the gap.
func observePoint(ctx context.Context, m *cluster.Member) (contents, error) {
	const revisions = 10
	client, err := m.Client(ctx)
	if err != nil {
		return nil, err
	}
	now, err := client.Get(ctx, "any")
	if err != nil {
		return nil, err
	}
	o := observer{client: client, seen: contents{}}
	return o.seen, errors.Join(o.keys(ctx), o.leases(ctx), o.auth(ctx), o.logins(ctx),
		o.reads(ctx, beforeGapSection, 1, revisions), o.reads(ctx, recentSection, max(now.Header.Revision-revisions, 1), now.Header.Revision))
}

func (o observer) reads(ctx context.Context, s section, first, last int64) error {
	for revision := first; revision <= last; revision++ {
		past, err := o.client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision))
		if errors.Is(err, rpctypes.ErrCompacted) {
			o.seen.add(s, "a read at %d is refused", revision)
			continue
		} else if err != nil {
			return err
		}
		var lines []string
		for _, kv := range past.Kvs {
			lines = append(lines, describe(kv))
		}
		o.seen.add(s, "a read at %d gives %d keys: %s", revision, past.Count, brief([]byte(strings.Join(lines, "\n"))))
	}
	return nil
}
