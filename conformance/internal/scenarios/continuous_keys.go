package scenarios

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/server/admin"
)

// continuousKeySpecs cover the encryption.
func (s *suite) continuousKeySpecs() {
	s.continuousSpec("refuses to start without a key that it can use", nil, func(b *backingUp) {
		m := b.setup.createSingle()
		for _, bad := range []struct{ flag, word string }{
			{"--backup-retention=1h", "--backup-unencrypted"},
			{"--backup-key-file=" + filepath.Join(b.dir, "missing"), "no such file"},
			{"--backup-key-file=" + os.DevNull, "rung backup keygen"},
		} {
			m.Flags = []string{"--backup-to=" + b.url, bad.flag}
			exit := got(m.StartRefused(b.ctx()))
			gomega.Expect(exit.Code).To(gomega.BeNumerically(">", 0), "%s", exit)
			gomega.Expect(exit.Output).To(haveLineWith("--backup-key-file", bad.word))
		}
		gomega.Expect(b.files("*")).To(gomega.BeEmpty())
	})
	s.continuousSpec("shows no key, value or user, and restores only with its key", nil, func(b *backingUp) {
		b.startSingle()
		secrets := storeSecrets(b)
		gomega.Expect(foundIn(b.file(""), secrets)).To(gomega.BeEmpty())
		expectUntold(b, secrets)
		b.expectRestoreRefused(nil, "key is wrong", "give --backup-key-file")
		b.expectRestoreRefused([]string{"--backup-key-file=" + b.newKey("other.key")}, "key is wrong", b.awaitUploaded().Key)
	})
	s.continuousSpec("backs up in the clear if told to, and begins a timeline once it has a key", nil, expectUnencrypted)
	s.continuousSpec("takes a new key with no restart, and then needs the old one only for the past", nil, expectKeyRotated)
	s.continuousSpec("begins a timeline when its key has been replaced, and keeps the old one's", nil, func(b *backingUp) {
		m := b.startSingle()
		before, former := b.mark(), b.keyFile
		b.keyFile = b.newKey("other.key")
		m.Flags = b.flags()
		b.members.restart(m)
		b.expectRestores(b.mark())
		gomega.Expect(b.awaitUploaded().Gap.Reason).To(gomega.ContainSubstring("which the leader lacks"))
		b.keyFile = former
		b.expectRestores(before, "--timeline=1")
	})
}

var secretKey = regexp.MustCompile(`AGE-SECRET-KEY-[\w-]+`)

// storeSecrets uploads a key, a value and a user. It returns them, with the backup's own secrets.
func storeSecrets(b *backingUp) (secrets []string) {
	ginkgo.GinkgoHelper()
	key, value, user := rand.Text(), rand.Text(), rand.Text()
	// Compression leaves a text as it is if the bytes around it are random.
	b.kv.put(key, incompressible(1<<16)+value)
	got(b.client().UserAdd(b.ctx(), user, alicePassword))
	b.mark()
	secrets = []string{key, value, user}
	if b.keyFile != "" {
		secrets = append(secrets, secretKey.FindAllString(string(got(os.ReadFile(b.keyFile))), -1)...)
	}
	for _, variable := range b.env {
		if _, credential, _ := strings.Cut(variable, "="); credential != "" {
			secrets = append(secrets, credential)
		}
	}
	return secrets
}

// foundIn returns the secrets that can be read in the files beneath a directory.
func foundIn(dir string, secrets []string) []string {
	ginkgo.GinkgoHelper()
	var all strings.Builder
	must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := os.ReadFile(path) // a temporary file may have gone
			all.WriteString(path + string(content))
		}
		return err
	}))
	gomega.Expect(all.String()).To(gomega.ContainSubstring("rung-backup"))
	return slices.DeleteFunc(slices.Clone(secrets), func(secret string) bool {
		return !strings.Contains(all.String(), secret) && !strings.Contains(all.String(), base64.StdEncoding.EncodeToString([]byte(secret))[:20])
	})
}

// expectUntold looks for secrets in the logs, the status, the metrics and the list.
func expectUntold(b *backingUp, secrets []string) {
	ginkgo.GinkgoHelper()
	told := b.ctl.run("status").Output + b.rung("backup", "list", b.url).Output
	for _, m := range b.cluster.Members() {
		told += m.Log() + string(got(json.Marshal(got(m.RungStatus(b.ctx()))))) + b.http.expectPage(m.ClientURL()+"/metrics", 200)
	}
	for _, secret := range secrets {
		gomega.Expect(told).NotTo(haveLineWith(secret))
	}
}

func expectUnencrypted(b *backingUp) {
	keyFile, withKey := b.keyFile, b.keyFlags()
	b.keyFile = ""
	m := b.startSingle()
	secrets := storeSecrets(b)
	gomega.Expect(foundIn(b.file(""), secrets)).To(gomega.Equal(secrets))
	gomega.Expect(b.ctl.run("status").Output).To(haveLineWith(b.url, "NOT ENCRYPTED"))
	b.finishUnbroken()
	b.expectRestoreRefused(withKey, "is not encrypted", "--backup-unencrypted")

	b.keyFile = keyFile
	m.Flags = b.flags()
	b.members.restart(m)
	b.expectRestores(b.mark())
	gomega.Expect(b.awaitUploaded().Gap.Reason).To(gomega.ContainSubstring("now encrypted"))
	gomega.Expect(foundIn(b.file("0000000002"), secrets)).To(gomega.BeEmpty())
}

func expectKeyRotated(b *backingUp) {
	b.start()
	b.changeAccounts("before")
	before, former := b.mark(), b.awaitUploaded().Key
	onlyFormer, onlyNew := filepath.Join(b.dir, "former.key"), filepath.Join(b.dir, "new.key")
	must(os.WriteFile(onlyFormer, got(os.ReadFile(b.keyFile)), 0o600))
	b.kv.put("key", "between the keys")

	succeeds(b.rung("backup", "keygen", "--rotate", b.keyFile))
	must(os.WriteFile(onlyNew, secretKey.Find(got(os.ReadFile(b.keyFile))), 0o600))
	current := b.await("the new key", func(s *admin.BackupStatus) bool { return s.Key != former }).Key
	b.eventually(b.list).Should(gomega.HaveExactElements(gomega.And(
		gomega.HaveField("Snapshots", gomega.HaveLen(2)), gomega.HaveField("Keys", []string{former, current}))))
	b.changeAccounts("after")
	b.members.moveLeader(b.leaderLast()[0])
	b.finishUnbroken()
	b.expectRestores(before, before.byRevision())

	end := b.mark()
	b.keyFile = onlyNew
	b.expectRestores(end)
	b.expectRestoreRefused(append(b.keyFlags(), before.byRevision()), "key is wrong", former)
	b.keyFile = onlyFormer
	b.expectRestores(before, before.byRevision())
	b.expectRestoreRefused(b.keyFlags(), "key is wrong", current)
}
