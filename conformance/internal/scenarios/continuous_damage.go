package scenarios

import (
	"fmt"
	"os"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/server/admin"
)

// continuousDamageSpecs change the files in the store.
func (s *suite) continuousDamageSpecs() {
	s.continuousSpec("names a file that is missing, cut, swapped or altered, and leaves nothing behind", nil, expectDamageNamed)
	s.continuousSpec("finds an altered segment by its own check, and is restorable again", nil, func(b *backingUp) {
		expectSelfRepair(b, func() string {
			name := b.files(segmentFiles)[1]
			must(os.WriteFile(b.file(name), flipLast(got(os.ReadFile(b.file(name)))), 0o600))
			return name
		})
	})
	s.continuousSpec("finds a missing part of its snapshot, and is restorable again", nil, func(b *backingUp) {
		expectSelfRepair(b, func() string {
			name := b.files(partFiles)[0]
			must(os.Remove(b.file(name)))
			return name
		})
	})
	s.continuousSpec("begins again when its store has been emptied", nil, func(b *backingUp) {
		b.startSingle(withFlags("--backup-check-interval=1s"))
		b.changeAccounts("user")
		b.mark()
		must(os.Rename(b.file(""), b.file("")+".gone"))
		b.await("the gap", func(s *admin.BackupStatus) bool { return s.Gap.Reason != "" })
		b.expectRestores(b.mark())
	})
}

func flipLast(content []byte) []byte { return flipAt(content, len(content)-1) }

func flipAt(content []byte, at int) []byte {
	content = slices.Clone(content)
	content[at] ^= 1
	return content
}

func expectDamageNamed(b *backingUp) {
	// Another cluster has files of the same names, under the same key.
	var moments []moment
	record := func() {
		m := b.startSingle(withFlags("--backup-check-interval=0"))
		for i := range 3 {
			b.changeAccounts(fmt.Sprint("user", i))
			moments = append(moments, b.mark())
		}
		m.Kill()
	}
	record()
	foreign := b.file("") + ".foreign"
	must(os.Rename(b.file(""), foreign))
	record()
	end, segments, snapshot := moments[len(moments)-1], b.files(segmentFiles), b.files(snapshotFiles)[0]
	last := segments[len(segments)-1]

	for _, name := range []string{b.files(partFiles)[0], segments[0], segments[2], last, snapshot} {
		whole := got(os.ReadFile(b.file(name)))
		type damage struct {
			word    string
			content []byte
		}
		damages := []damage{
			{"cut short", whole[:len(whole)/2]},
			{"cut short", []byte{}},
			{"altered", flipAt(whole, 40)},
			{"altered", flipAt(whole, len(whole)-2)},
			{"altered", append(slices.Clone(whole), 0)},
			{"swapped", got(os.ReadFile(b.file(segments[1])))},
		}
		if other, err := os.ReadFile(foreign + "/" + name); err == nil {
			damages = append(damages, damage{"swapped", other})
		}
		for _, d := range damages {
			ginkgo.By(fmt.Sprintf("trying %s %s, at %d bytes of %d", name, d.word, len(d.content), len(whole)))
			must(os.WriteFile(b.file(name), d.content, 0o600))
			b.expectRestoreRefused(b.keyFlags(), name, d.word)
			refuses(b.verify(), name, d.word)
		}
		must(os.Remove(b.file(name)))
		switch name {
		case last: // nothing names it, so the backup just ends earlier
		case snapshot:
			b.expectRestoreRefused(b.keyFlags(), "timeline 1 has no snapshot", "missing")
		default:
			b.expectRestoreRefused(b.keyFlags(), name, "missing")
			refuses(b.verify(), name, "missing")
		}
		must(os.WriteFile(b.file(name), whole, 0o600))
	}
	succeeds(b.verify())
	b.expectRestores(end)

	ginkgo.By("restoring what comes before the damage")
	must(os.Truncate(b.file(last), 10))
	b.expectRestores(moments[len(moments)-3], moments[len(moments)-3].byRevision())
}

// expectSelfRepair damages a file, whose name the cluster must report.
func expectSelfRepair(b *backingUp, damage func() string) {
	m := b.startSingle(withFlags("--backup-check-interval=1s"))
	for i := range 2 {
		b.changeAccounts(fmt.Sprint("user", i))
		b.mark()
	}
	checked := b.mark().Revision
	b.await("a check", func(s *admin.BackupStatus) bool { return s.Check.Revision >= checked && s.Check.Problem == "" })
	gomega.Expect(b.metric(m, "last_check_timestamp_seconds")).To(gomega.BeNumerically(">", 0))
	gomega.Expect(b.ctl.run("status").Output).To(haveLineWith("Last check", "restored to the cluster's hash"))

	name := damage()
	gomega.Expect(b.await("the gap", func(s *admin.BackupStatus) bool { return s.Gap.Reason != "" }).Gap.Reason).To(gomega.ContainSubstring(name))
	gomega.Expect(m.Log()).To(haveLineWith("gap", name))
	end := b.mark()
	b.await("a check that passes", func(s *admin.BackupStatus) bool {
		return s.Check.Revision >= end.Revision && s.Check.Problem == "" && len(s.Problems) == 0
	})
	b.expectRestores(end)
	refuses(b.verify(), name)
}
