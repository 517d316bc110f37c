package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// backingUp is a spec's store and key. The fixture's steps work on the cluster that backs up.
type backingUp struct {
	*fixture
	url string
	// env has the store's credentials.
	env []string
	// keyFile is empty for a backup that is not encrypted.
	keyFile string
}

// continuousSpec registers a spec that begins with a key and an empty directory, and no cluster.
func (s *suite) continuousSpec(text string, labels ginkgo.Labels, body func(*backingUp)) {
	s.spec(text, append(tags(Continuous), labels...), func(f *fixture) { body(newBackingUp(f)) })
}

func newBackingUp(f *fixture) *backingUp {
	ginkgo.GinkgoHelper()
	b := &backingUp{fixture: f, url: "file://" + filepath.Join(f.dir, "mount", "backup")}
	must(os.MkdirAll(b.file(""), 0o700))
	b.mendStore()
	b.keyFile = b.newKey("backup.key")
	return b
}

// file returns the path of a name in the store.
func (b *backingUp) file(name string) string { return filepath.Join(b.dir, "disk", "backup", name) }

// files returns the names in the store that match a pattern, in order.
func (b *backingUp) files(pattern string) []string {
	ginkgo.GinkgoHelper()
	names := got(filepath.Glob(b.file(pattern)))
	for i := range names {
		names[i] = got(filepath.Rel(b.file(""), names[i]))
	}
	return names
}

// These match the files of every timeline.
const (
	segmentFiles  = "*/segments/*/*"
	partFiles     = "*/parts/*/*"
	snapshotFiles = "*/snapshots/*"
)

// breakStore makes every use of the directory fail, even root's. breakReason is what it then says.
func (b *backingUp) breakStore() { b.mount(os.DevNull) }

const breakReason = "not a directory"

func (b *backingUp) mendStore() { b.mount(filepath.Dir(b.file(""))) }

func (b *backingUp) mount(target string) {
	ginkgo.GinkgoHelper()
	link := filepath.Join(b.dir, "mount")
	must(os.Symlink(target, link+".new"))
	must(os.Rename(link+".new", link))
}

// rung runs an offline command of the newest release.
func (b *backingUp) rung(args ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	ginkgo.By("running rung " + strings.Join(args, " "))
	return got(cluster.Command{Path: string(b.binary(b.newest())), Args: args, Env: b.env, Log: filepath.Join(b.dir, "offline.log")}.Run(b.ctx()))
}

func (b *backingUp) newKey(name string) (path string) {
	ginkgo.GinkgoHelper()
	path = filepath.Join(b.dir, name)
	succeeds(b.rung("backup", "keygen", path))
	return path
}

// keyFlags are for the commands that read the backup.
func (b *backingUp) keyFlags() []string {
	if b.keyFile == "" {
		return nil
	}
	return []string{"--backup-key-file=" + b.keyFile}
}

// flags are for a member.
func (b *backingUp) flags() []string {
	if b.keyFile == "" {
		return []string{"--backup-to=" + b.url, "--backup-unencrypted"}
	}
	return append(b.keyFlags(), "--backup-to="+b.url)
}

// withBackup is an option.
func (b *backingUp) withBackup(c *cluster.Config) {
	for i := range c.Members {
		c.Members[i].Flags, c.Members[i].Env = b.flags(), b.env
	}
}

// start starts a cluster that backs up, and waits until that can be restored.
func (b *backingUp) start(options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	b.setup.start(b.newest(), append(slices.Clip(options), b.withBackup)...)
	b.awaitUploaded()
	return b.cluster
}

func (b *backingUp) startSingle(options ...option) *cluster.Member {
	ginkgo.GinkgoHelper()
	return b.start(append([]option{withSize(1)}, options...)...).Members()[0]
}

// lastingLoad has no lease that would expire, and so write, once it has stopped.
var lastingLoad = load.Config{LeaseTTL: longTTL}

// await waits until the status of the backup, on every running member, satisfies a condition.
func (b *backingUp) await(what string, holds func(*admin.BackupStatus) bool) (status *admin.BackupStatus) {
	ginkgo.GinkgoHelper()
	for _, m := range b.cluster.Running() {
		status = b.awaitOn(m, what, holds)
	}
	return status
}

func (b *backingUp) awaitOn(m *cluster.Member, what string, holds func(*admin.BackupStatus) bool) (status *admin.BackupStatus) {
	ginkgo.GinkgoHelper()
	must(b.cluster.Await(b.ctx(), what+" on "+m.Name, func(ctx context.Context) error {
		all, err := m.RungStatus(ctx)
		if err != nil {
			return err
		}
		if status = all.Backup; status == nil || !holds(status) {
			return fmt.Errorf("the status of the backup is %+v", status)
		}
		return nil
	}))
	return status
}

// awaitProblem waits until the status names a problem with all the words.
func (b *backingUp) awaitProblem(words ...string) *admin.BackupStatus {
	ginkgo.GinkgoHelper()
	return b.await(fmt.Sprintf("a problem with %q", words), func(s *admin.BackupStatus) bool {
		return got(haveLineWith(words...).Match(strings.Join(s.Problems, "\n")))
	})
}

func (b *backingUp) awaitNoProblem() *admin.BackupStatus {
	ginkgo.GinkgoHelper()
	return b.await("no problem", func(s *admin.BackupStatus) bool { return len(s.Problems) == 0 })
}

// awaitUploaded waits until the cluster's present revision can be restored.
func (b *backingUp) awaitUploaded() *admin.BackupStatus {
	ginkgo.GinkgoHelper()
	revision := got(b.client().Get(b.ctx(), "revision")).Header.Revision
	return b.awaitOn(b.leader(), fmt.Sprint("the upload of revision ", revision), func(s *admin.BackupStatus) bool { return s.Newest.Revision >= revision })
}

func (b *backingUp) metric(m *cluster.Member, name string) float64 {
	ginkgo.GinkgoHelper()
	return got(m.Metric(b.ctx(), "rung_backup_"+name))
}

// moment is a state of the cluster, and a time at which it had that.
type moment struct {
	check.View
	// accounts describes the leases, users and roles.
	accounts []string
	time     time.Time
}

func (m moment) byRevision() string { return toRevision(m.Revision) }

func (m moment) byTime() string { return toTime(m.time) }

// observe returns the state of the cluster, whose writes must be paused.
func (b *backingUp) observe() moment {
	ginkgo.GinkgoHelper()
	state := moment{View: b.check.state(), time: time.Now()}
	state.Members = nil // a backup has none
	client := b.client()
	// A restore makes up any lease that a key names, so only its TTL shows that it was recorded.
	for _, lease := range got(client.Leases(b.ctx())).Leases {
		state.accounts = append(state.accounts, fmt.Sprint("lease ", lease.ID, got(client.TimeToLive(b.ctx(), lease.ID)).GrantedTTL))
	}
	slices.Sort(state.accounts)
	for _, name := range got(client.UserList(b.ctx())).Users {
		state.accounts = append(state.accounts, fmt.Sprint("user ", name, got(client.UserGet(b.ctx(), name)).Roles))
	}
	for _, name := range got(client.RoleList(b.ctx())).Roles {
		state.accounts = append(state.accounts, fmt.Sprint("role ", name, got(client.RoleGet(b.ctx(), name)).Perm))
	}
	return state
}

// mark makes a revision, and returns that state once the backup has it. Whatever changes next
// must be a key, or a restore to this revision would have that change too.
func (b *backingUp) mark() moment {
	ginkgo.GinkgoHelper()
	b.kv.put("mark", time.Now().String())
	b.awaitUploaded()
	return b.observe()
}

// sameFlags begins the flags with which the other members are to be restored.
const sameFlags = "restore the others with: "

// restoreCluster makes every member of the spec's cluster from the backup, as the first one's
// command advises, and starts them.
func (b *backingUp) restoreCluster(flags []string, point ...string) {
	ginkgo.GinkgoHelper()
	for _, m := range b.cluster.Members() {
		wipe(m)
		m.Env = b.env
		output := succeeds(b.backups.tryRestore(m, b.url, slices.Concat(b.keyFlags(), flags, point)...))
		if _, advice, found := strings.Cut(output, sameFlags); found {
			point = strings.Fields(advice)
		}
	}
	must(b.cluster.Start(b.ctx()))
}

// onRestored runs steps on a new cluster that has been restored to a point.
func (b *backingUp) onRestored(point []string, steps func(), options ...option) {
	ginkgo.GinkgoHelper()
	ginkgo.By(fmt.Sprint("restoring ", point))
	defer func(source *cluster.Cluster) { b.cluster = source }(b.cluster)
	defer b.setup.create(b.newest(), append([]option{withSize(1)}, options...)...).Kill()
	b.restoreCluster([]string{exactRevisions}, point...)
	b.versions.awaitSettled(b.newest())
	steps()
}

// expectAt compares the keys, the hash of their history, the leases, the users and the roles.
func (b *backingUp) expectAt(want moment) {
	ginkgo.GinkgoHelper()
	have := b.observe()
	want.Member, have.Member = "the original", "the restored cluster"
	must(check.SameViews([]check.View{want.View, have.View}))
	gomega.Expect(have.accounts).To(gomega.Equal(want.accounts))
}

// expectRestores restores a point, or the end, into one member.
func (b *backingUp) expectRestores(want moment, point ...string) {
	ginkgo.GinkgoHelper()
	b.onRestored(point, func() { b.expectAt(want) })
}

// expectRestoreRefused requires a failure with the words, which leaves nothing behind.
func (b *backingUp) expectRestoreRefused(flags []string, words ...string) {
	ginkgo.GinkgoHelper()
	parent := got(os.MkdirTemp(b.dir, "target"))
	for _, into := range []string{"--data-dir=", "--to-file="} {
		args := []string{"snapshot", "restore", b.url, into + filepath.Join(parent, "restored")}
		if b.Backend != "" {
			args = append(args, "--backend="+b.Backend)
		}
		refuses(b.rung(append(args, flags...)...), words...)
		gomega.Expect(os.ReadDir(parent)).To(gomega.BeEmpty())
	}
}

func (b *backingUp) verify() cluster.Exit {
	ginkgo.GinkgoHelper()
	return b.rung(append([]string{"backup", "verify", b.url}, b.keyFlags()...)...)
}

// listedTimeline is part of what `rung backup list` prints.
type listedTimeline struct {
	Reason         string
	Oldest, Newest admin.BackupPoint
	Snapshots      []admin.BackupPoint
	Keys           []string
}

func (b *backingUp) list() []listedTimeline {
	ginkgo.GinkgoHelper()
	return decode[struct{ Timelines []listedTimeline }](succeeds(b.rung("backup", "list", b.url, "-w", "json"))).Timelines
}

// finishUnbroken ends the load, and requires one whole timeline, which restores all of the cluster.
func (b *backingUp) finishUnbroken() {
	ginkgo.GinkgoHelper()
	b.check.finish()
	end := b.mark()
	gomega.Expect(b.list()).To(gomega.HaveLen(1))
	succeeds(b.verify())
	b.expectRestores(end)
}

// changeAccounts grants leases with and without a key, revokes another, and adds a user and a role of a name.
func (b *backingUp) changeAccounts(name string) {
	ginkgo.GinkgoHelper()
	b.kv.put("/accounts/"+name, "")
	b.kv.leaseWithoutRenewal("/leased/"+name, longTTL)
	client := b.client()
	got(client.Revoke(b.ctx(), b.kv.leaseWithoutRenewal("/revoked/"+name, longTTL)))
	got(client.Grant(b.ctx(), longTTL+1))
	got(client.RoleAdd(b.ctx(), name))
	got(client.RoleGrantPermission(b.ctx(), name, "/"+name, "", clientv3.PermissionType(clientv3.PermRead)))
	got(client.UserAddWithOptions(b.ctx(), name, "", &clientv3.UserAddOptions{NoPassword: true}))
	got(client.UserGrantRole(b.ctx(), name, name))
}

// hashAt returns the hash of a member's history through a revision.
func hashAt(f *fixture, m *cluster.Member, revision int64) uint32 {
	ginkgo.GinkgoHelper()
	must(m.AwaitReady(f.ctx()))
	return got(got(m.Client(f.ctx())).HashKV(f.ctx(), m.ClientURL(), revision)).Hash
}
