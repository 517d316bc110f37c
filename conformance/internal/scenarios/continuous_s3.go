package scenarios

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// S3 labels the specs that need [Subject.MinIO] or [Subject.Rclone].
const S3 = "s3"

// continuousS3Specs back up to real servers on loopback.
func (s *suite) continuousS3Specs() {
	on := func(program string, start func(ctx context.Context, program, dir string) (*cluster.S3, error), text string, body func(*backingUp, *cluster.S3)) {
		if program == "" {
			return
		}
		s.continuousSpec(text, tags(S3), func(b *backingUp) {
			store := got(start(b.ctx(), program, filepath.Join(b.dir, "s3")))
			ginkgo.DeferCleanup(store.Close)
			b.url, b.env = store.URL(cluster.Bucket), store.Env()
			body(b, store)
		})
	}
	on(s.MinIO, cluster.StartMinIO, "keeps one timeline in MinIO when the leader hands over, is killed and is frozen", func(b *backingUp, store *cluster.S3) {
		expectLeadersShareTimeline(b)
		secrets := storeSecrets(b)
		gomega.Expect(foundIn(store.BucketDir(cluster.Bucket), secrets)).To(gomega.BeEmpty())
		expectUntold(b, secrets)
	})
	on(s.MinIO, cluster.StartMinIO, "deletes from MinIO what is past the retention", func(b *backingUp, _ *cluster.S3) { expectRetention(b) })
	on(s.MinIO, cluster.StartMinIO, "catches up with MinIO after it has been killed and started again", expectMinIOOutageBridged)
	on(s.MinIO, cluster.StartMinIO, "names wrong credentials and a missing bucket of MinIO, and serves", expectMinIOFaultsNamed)
	on(s.Rclone, cluster.StartRclone, "finds out that rclone ignores conditional writes, and damages nothing", expectOverwritingFoundOut)
}

func expectMinIOOutageBridged(b *backingUp, store *cluster.S3) {
	b.start()
	b.load.start(lastingLoad)
	b.awaitUploaded()
	store.Process().Kill()
	b.changeAccounts("outage")
	got(b.client().Compact(b.ctx(), b.kv.put("key", "")))
	b.awaitProblem("connection refused")
	b.expectRestoreRefused(b.keyFlags(), "connection refused")
	b.members.moveLeader(b.leaderLast()[0])
	b.check.finishPlanned()
	must(store.Start(b.ctx()))
	b.finishUnbroken()
	b.awaitNoProblem()
}

func expectMinIOFaultsNamed(b *backingUp, store *cluster.S3) {
	m, wrong := b.setup.createSingle(), rand.Text()
	for _, fault := range []struct{ bucket, variable, words string }{
		{cluster.Bucket, "AWS_ACCESS_KEY_ID=" + wrong, "does not know the access key"},
		{cluster.Bucket, "AWS_SECRET_ACCESS_KEY=" + wrong, "the secret key is wrong"},
		{"missing", "AWS_SESSION_TOKEN=", "the bucket does not exist"},
	} {
		b.url, b.env = store.URL(fault.bucket), append(store.Env(), fault.variable)
		m.Flags, m.Env = b.flags(), b.env
		b.members.restart(m)
		b.awaitProblem(fault.words)
		b.kv.put("key", fault.words)
		b.expectRestoreRefused(b.keyFlags(), fault.words)
		expectUntold(b, []string{store.AccessKey, store.SecretKey, wrong})
	}
	b.url = store.URL(cluster.Bucket)
	m.Flags = b.flags()
	b.members.restart(m)
	b.finishUnbroken()
}

func expectOverwritingFoundOut(b *backingUp, store *cluster.S3) {
	const words = "ignores conditional writes"
	bucket, onS3 := store.BucketDir(cluster.Bucket), b.url
	ginkgo.By("putting a backup in the bucket, which rclone keeps as plain files")
	b.url = "file://" + bucket
	c := b.start()
	b.changeAccounts("user")
	before := b.mark()
	c.Kill()
	files := contentsOf(bucket)

	b.url = onS3
	for _, m := range c.Members() {
		m.Flags = b.flags()
	}
	must(c.Start(b.ctx()))
	b.load.start(lastingLoad)
	b.awaitProblem(words)
	next := b.leaderLast()[0]
	b.members.moveLeader(next)
	b.eventually(next.Log).Should(haveLineWith(words))
	b.check.finishPlanned()
	c.Kill()
	gomega.Expect(contentsOf(bucket)).To(gomega.Equal(files))

	ginkgo.By("starting another cluster at that URL")
	b.setup.startSingle(b.withBackup)
	gomega.Expect(b.awaitProblem(words).Newest).To(gomega.BeZero())
	b.kv.put("key", "")
	b.cluster.Kill()
	b.expectRestores(before)
}

// contentsOf returns the files of a backup in a directory.
func contentsOf(dir string) map[string]string {
	ginkgo.GinkgoHelper()
	files := map[string]string{}
	for _, pattern := range []string{"*/origin", segmentFiles, partFiles, snapshotFiles} {
		for _, path := range got(filepath.Glob(filepath.Join(dir, pattern))) {
			files[path] = string(got(os.ReadFile(path)))
		}
	}
	return files
}
