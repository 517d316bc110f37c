package scenarios

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

const (
	undonePrefix = "undone/"
	// An undo of manyUndone keys with undoneValue is held after it has sent heldAfterBytes, which
	// is about a quarter of them.
	manyUndone     = 4000
	heldAfterBytes = 1 << 20
)

var undoneValue = strings.Repeat("v", 1000)

func undoneKey(n int) string { return fmt.Sprintf("%s%06d", undonePrefix, n) }

func toRevision(revision int64) string { return fmt.Sprint("--to-revision=", revision) }

func toTime(t time.Time) string { return "--to-time=" + t.Format(time.RFC3339Nano) }

func (s *suite) undoSpecs() {
	if s.Rungctl == "" {
		return
	}

	s.spec("puts a prefix back from the history for watchers to see, and is itself undone", tags(Quick), func(f *fixture) {
		f.setup.startSingle()
		for _, name := range []string{"changed", "deleted", "same", "\xff\n"} {
			f.kv.put(undonePrefix+name, "before")
		}
		before, then := undoneKeys(f), time.Now()
		f.kv.put(undonePrefix+"changed", "after")
		f.kv.put(undonePrefix+"created", "after")
		f.kv.put(undonePrefix+"same", "before")
		got(f.client().Delete(f.ctx(), undonePrefix+"deleted"))
		got(f.client().Delete(f.ctx(), undonePrefix+"\xff\n"))
		last := f.kv.put("outside", "after")
		after, watch := undoneKeys(f), f.watches.open(f.client(), 0)

		gomega.Expect(succeeds(runUndo(f, toTime(then), "--dry-run"))).To(gomega.ContainSubstring(
			"change undone/changed\ndelete undone/created\ncreate undone/deleted\ncreate \"undone/\\xff\\n\"\n"))
		gomega.Expect(got(f.client().Get(f.ctx(), "outside")).Header.Revision).To(gomega.Equal(last))

		output := succeeds(runUndo(f, toTime(then)))
		gomega.Expect(undoneKeys(f)).To(gomega.Equal(before))
		gomega.Expect(f.kv.count("outside")).To(gomega.Equal(1))
		var events []string
		for _, e := range f.watches.next(watch).Events {
			events = append(events, fmt.Sprint(e.Type, " ", strings.TrimPrefix(string(e.Kv.Key), undonePrefix)))
		}
		gomega.Expect(events).To(gomega.Equal([]string{"PUT changed", "DELETE created", "PUT deleted", "PUT \xff\n"}))

		reverse := regexp.MustCompile(`(?m)^  rungctl (undo .*)$`).FindStringSubmatch(output)
		gomega.Expect(reverse).To(gomega.HaveLen(2), output)
		succeeds(got(f.cluster.RunTool(f.ctx(), undoCommand(f, strings.Fields(reverse[1])))))
		gomega.Expect(undoneKeys(f)).To(gomega.Equal(after))

		refuses(runUndo(f, toRevision(last+100)), "in the future")
		refuses(runUndo(f, toTime(then.Add(time.Hour))), "in the future")
		refuses(runUndo(f, toTime(then.Add(-time.Hour))), "not known", "remembers times from")
		f.kv.compact()
		refuses(runUndo(f, toTime(then)), "compacted", "the history has revisions", "--backup-to")
	})

	s.spec("reads the backup once the history is compacted, and fails no other request", nil, func(f *fixture) {
		f.setup.start(s.newest(), withBackupForUndo(f))
		awaitFirstSnapshot(f)
		f.kv.putMany(undonePrefix, manyUndone, undoneValue)
		f.kv.put(undonePrefix+strings.Repeat("long", 20_000), incompressible(1<<20))
		before := undoneKeys(f)
		for _, m := range f.cluster.Members() {
			// The member that answers a write has noted the time of every earlier one.
			got(got(m.Client(f.ctx())).Put(f.ctx(), "outside", ""))
		}
		then := time.Now()
		got(f.client().Delete(f.ctx(), undonePrefix, clientv3.WithPrefix()))
		f.kv.put(undonePrefix+"created", "after")
		f.kv.compact()

		f.load.start(load.Config{})
		gomega.Expect(succeeds(runUndo(f, toTime(then)))).To(gomega.And(
			haveLineWith("from the backup"), haveLineWith(fmt.Sprintf("created %d, changed 0 and deleted 1", manyUndone+1))))
		expectUndone(f, before)
		refuses(runUndo(f, toTime(then.Add(-time.Hour))), "not known", "timeline 1", "has revisions")
		f.check.finishPlanned()
	})

	s.spec("leaves what others write meanwhile, and goes on when its member, the leader, is killed", nil, func(f *fixture) {
		f.setup.start(s.newest())
		target := f.kv.putMany(undonePrefix, manyUndone, undoneValue)
		want := undoneKeys(f)
		f.kv.putMany(undonePrefix, manyUndone, "mistake")
		leader := f.leader()
		undo, release := startHeldUndo(f, leader, toRevision(target))

		// Some of these are written already, some are compared and on their way, and some have yet to be read.
		for n := 0; n < manyUndone; n += 50 {
			f.kv.put(undoneKey(n), "other")
			want[undoneKey(n)] = "other"
			got(f.client().Delete(f.ctx(), undoneKey(n+1)))
			delete(want, undoneKey(n+1))
		}
		release(heldAfterBytes)
		awaitUndone(f, manyUndone*3/8)
		leader.Kill()

		output := succeeds(got(undo.Wait(f.ctx())))
		expectUndone(f, want)
		for _, n := range []int{manyUndone - 50, manyUndone - 49} {
			gomega.Expect(output).To(haveLineWith("changed meanwhile", undoneKey(n)))
		}
		gomega.Expect(output).NotTo(gomega.MatchRegexp(`meanwhile\) undone/\d+([1-46-9]\d|[2-9])\n`))
	})

	for _, compacted := range []bool{false, true} {
		s.spec("resumes after it is killed"+when(compacted, ", and the history is compacted"), nil, func(f *fixture) {
			m := f.setup.startSingle(withBackupForUndo(f))
			awaitFirstSnapshot(f)
			target := f.kv.putMany(undonePrefix, manyUndone, undoneValue)
			want := undoneKeys(f)
			// The last two keys outlive the mistake.
			began := got(f.client().Delete(f.ctx(), undonePrefix, clientv3.WithRange(undoneKey(manyUndone-2)))).Header.Revision
			undo, _ := startHeldUndo(f, m, toRevision(target))
			undo.Kill()
			gomega.Expect(f.kv.count(undonePrefix)).To(gomega.BeNumerically("<", manyUndone/2))

			restored := string(got(f.client().Get(f.ctx(), undonePrefix, clientv3.WithFirstKey()...)).Kvs[0].Key)
			for _, key := range []string{restored, undoneKey(manyUndone - 1)} {
				got(f.client().Delete(f.ctx(), key))
				delete(want, key)
			}
			for _, key := range []string{undoneKey(manyUndone - 2), undoneKey(manyUndone - 3), undoneKey(manyUndone)} {
				f.kv.put(key, "other")
				want[key] = "other"
			}
			if compacted {
				f.kv.compact()
			}

			gomega.Expect(succeeds(runUndo(f, toRevision(target)))).To(gomega.And(
				haveLineWith("resumes", fmt.Sprint("revision ", began)), haveLineWith("left because they changed", ": 5.")))
			expectUndone(f, want)
			gomega.Expect(filepath.Glob(filepath.Join(f.dir, "state", "*", "*"))).To(gomega.BeEmpty())
			gomega.Expect(succeeds(runUndo(f, toRevision(target), fmt.Sprint("--since-revision=", began)))).To(haveLineWith("created 0, changed 0 and deleted 0"))
			gomega.Expect(succeeds(runUndo(f, toRevision(target)))).To(haveLineWith("created 2, changed 2 and deleted 1"))
		})
	}

	s.spec("keeps a live lease, and puts back a key of an ended one only when told to", nil, func(f *fixture) {
		f.setup.startSingle()
		live, ended := f.kv.leaseWithoutRenewal(undonePrefix+"live", longTTL), f.kv.leaseWithoutRenewal(undonePrefix+"ended", longTTL)
		target := f.kv.put(undonePrefix+"lock", "former holder", clientv3.WithLease(ended))
		got(f.client().Delete(f.ctx(), undonePrefix+"live"))
		got(f.client().Revoke(f.ctx(), ended))
		f.kv.put(undonePrefix+"lock", "new holder", clientv3.WithLease(live))
		leased := fmt.Sprintf(" with lease %x", live)

		gomega.Expect(succeeds(runUndo(f, toRevision(target)))).To(gomega.And(
			haveLineWith("lease ended", "undone/ended"), haveLineWith("lease ended", "undone/lock"), haveLineWith("lease has ended: 2", "--detach-ended-leases")))
		expectUndone(f, map[string]string{"undone/live": "leased" + leased, "undone/lock": "new holder" + leased})
		succeeds(runUndo(f, toRevision(target), "--detach-ended-leases"))
		expectUndone(f, map[string]string{"undone/live": "leased" + leased, "undone/lock": "former holder", "undone/ended": "leased"})
	})

	s.spec("keeps to small limits on requests, and names a key that cannot fit", nil, func(f *fixture) {
		f.setup.startSingle(withFlags("--max-txn-ops=8", "--max-request-bytes=4096"))
		for n := range 60 {
			f.kv.put(undoneKey(n), undoneValue[:n*n/4])
		}
		want := undoneKeys(f)
		target := f.kv.put(undonePrefix+strings.Repeat("k", 3000), "")
		got(f.client().Delete(f.ctx(), undonePrefix, clientv3.WithPrefix()))
		exit := runUndo(f, toRevision(target))
		refuses(exit, "--max-request-bytes")
		gomega.Expect(exit.Output).To(haveLineWith("too large", "kkk"))
		expectUndone(f, want)
	})

	s.spec("needs the root role", nil, func(f *fixture) {
		m := f.setup.startSingle(withAuth)
		target := f.kv.put(undoneKey(0), "before")
		f.kv.put(undoneKey(0), "after")
		got(f.client().RoleAdd(f.ctx(), "writer"))
		got(f.client().RoleGrantPermission(f.ctx(), "writer", undonePrefix, clientv3.GetPrefixRangeEnd(undonePrefix), clientv3.PermissionType(clientv3.PermReadWrite)))
		got(f.client().UserAdd(f.ctx(), "writer", "secret"))
		got(f.client().UserGrantRole(f.ctx(), "writer", "writer"))
		as := func(user string) cluster.Exit {
			return got(f.cluster.RunTool(f.ctx(), undoCommand(f, []string{
				"undo", "--prefix=" + undonePrefix, toRevision(target), "--dry-run", "--endpoints=" + m.ClientURL(), "--user=" + user,
			})))
		}
		refuses(as(""), "give a --user")
		refuses(as("writer:secret"), "root role")
		gomega.Expect(succeeds(runUndo(f, toRevision(target)))).NotTo(gomega.ContainSubstring("--user"))
		expectUndone(f, map[string]string{undoneKey(0): "before"})
	})

	if s.newest().Compare(v37200) < 0 {
		return
	}
	origins := s.origins()
	last := origins[len(origins)-1]
	last.inPlace = last.etcd != ""
	for _, from := range slices.Compact([]origin{origins[0], last}) {
		s.moveSpec(from, "works before and after a cut-over"+when(from.inPlace, " in place"), nil, expectUndoneInMove, withSize(1))
	}
}

func expectUndoneInMove(m *moving) {
	f := m.fixture
	target := f.kv.putMany(undonePrefix, 300, "before")
	want := undoneKeys(f)
	m.follow(withSize(1))
	for range 2 {
		got(f.client().Delete(f.ctx(), undoneKey(100), clientv3.WithRange(undoneKey(300))))
		f.kv.put(undoneKey(0), "after")
		f.kv.put(undoneKey(300), "after")
		gomega.Expect(succeeds(runUndo(f, toRevision(target)))).To(haveLineWith("created 200, changed 1 and deleted 1"))
		expectUndone(f, want)
		m.step(admin.MoveCutover, "--force")
	}
	m.expectEqual()
}

func withBackupForUndo(f *fixture) option {
	return withFlags("--backup-to=file://"+filepath.Join(f.dir, "backup"), "--backup-unencrypted")
}

func awaitFirstSnapshot(f *fixture) {
	ginkgo.GinkgoHelper()
	f.admin.awaitStatus("the backup's first snapshot", func(s *admin.Status) bool { return s.Backup != nil && s.Backup.Newest.Revision > 0 })
}

func undoCommand(f *fixture, args []string) cluster.Command {
	ginkgo.By("running rungctl " + strings.Join(args, " "))
	return cluster.Command{
		Path: f.Rungctl, Args: slices.Concat(args, []string{"--command-timeout=30s", "--dial-timeout=30s"}),
		Env: []string{"XDG_STATE_HOME=" + filepath.Join(f.dir, "state")},
	}
}

func startUndo(f *fixture, args ...string) *cluster.Process {
	ginkgo.GinkgoHelper()
	return got(f.cluster.StartTool(undoCommand(f, slices.Concat([]string{"undo", "--prefix=" + undonePrefix}, args, f.cluster.ClientFlags()))))
}

func runUndo(f *fixture, args ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	return got(startUndo(f, args...).Wait(f.ctx()))
}

// startHeldUndo starts an undo whose first endpoint is a relay to a member, and returns once the
// relay has passed on heldAfterBytes. It then passes on only what is released.
func startHeldUndo(f *fixture, m *cluster.Member, args ...string) (undo *cluster.Process, release func(bytes int64)) {
	ginkgo.GinkgoHelper()
	var relaying sync.WaitGroup
	allowed := make(chan int64, 2)
	listener := got(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	must(listener.(*net.TCPListener).SetDeadline(time.Now().Add(stepTimeout)))
	undo = startUndo(f, append(args, "--endpoints="+listener.Addr().String())...)
	client, member := got(listener.Accept()), got(net.Dial("tcp", strings.TrimPrefix(m.ClientURL(), "http://")))
	ginkgo.DeferCleanup(func() {
		close(allowed)
		_, _ = member.Close(), client.Close()
		relaying.Wait()
	})
	relaying.Go(func() {
		_, _ = io.Copy(client, member)
		_ = client.Close()
	})
	must(client.SetReadDeadline(time.Now().Add(stepTimeout)))
	got(io.CopyN(member, client, heldAfterBytes))
	relaying.Go(func() {
		for bytes := range allowed {
			_, _ = io.CopyN(member, client, bytes)
		}
	})
	awaitUndone(f, 1)
	return undo, func(bytes int64) { allowed <- bytes }
}

// awaitUndone waits until so many keys before the last two have undoneValue.
func awaitUndone(f *fixture, keys int) {
	ginkgo.GinkgoHelper()
	f.eventually(func() (found int) {
		for key, value := range undoneKeys(f) {
			if value == undoneValue && key < undoneKey(manyUndone-2) {
				found++
			}
		}
		return found
	}).Should(gomega.BeNumerically(">=", keys))
}

// undoneKeys returns the value and the lease of each key under undonePrefix.
func undoneKeys(f *fixture) map[string]string {
	ginkgo.GinkgoHelper()
	keys := map[string]string{}
	for _, kv := range got(f.client().Get(f.ctx(), undonePrefix, clientv3.WithPrefix())).Kvs {
		keys[string(kv.Key)] = string(kv.Value) + when(kv.Lease != 0, fmt.Sprintf(" with lease %x", kv.Lease))
	}
	return keys
}

func expectUndone(f *fixture, want map[string]string) {
	ginkgo.GinkgoHelper()
	keys := undoneKeys(f)
	for key, value := range want {
		gomega.Expect(keys[key]).To(gomega.Equal(value), "the key %.40q", key)
	}
	gomega.Expect(len(keys)).To(gomega.Equal(len(want)), "the number of keys")
}
