package scenarios

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/internal/cluster"
)

// symptom is a way through the recovery guide.
type symptom struct {
	sections []string
	// cause breaks a running cluster of three, and returns the check of its recovery.
	cause func(f *fixture, r *recovery) (recovered func())
	flags []string
}

// symptoms must visit every section that has commands.
var symptoms = []symptom{
	{sections: []string{"One member is lost"}, cause: func(f *fixture, r *recovery) func() {
		f.load.start(smallValues)
		r.member = f.leader()
		r.member.Kill()
		must(r.member.Wipe())
		return f.load.awaitTraffic
	}},
	{sections: []string{"The quorum is lost"}, cause: func(f *fixture, r *recovery) func() {
		want := f.check.state()
		r.member = f.leaderLast()[0]
		f.cluster.Kill()
		// A member that has not restarted since an earlier recovery still has this file.
		must(os.WriteFile(r.member.DataFile("forced"), nil, 0o600))
		return func() { f.check.expectRecovered(want) }
	}},
	{sections: []string{"The disk is full"}, flags: []string{"--quota-backend-bytes=2097152"}, cause: func(f *fixture, _ *recovery) func() {
		put := func() error { return errorOf(f.client().Put(f.ctx(), "large", incompressible(256<<10))) }
		f.eventually(put).Should(gomega.MatchError(rpctypes.ErrNoSpace))
		return func() { must(put()) }
	}},
	{sections: []string{"One member is lost", "Data is corrupt"}, cause: func(f *fixture, r *recovery) func() {
		r.member = f.leaderLast()[0]
		got(etcdserverpb.NewMaintenanceClient(f.client().ActiveConnection()).Alarm(f.ctx(), &etcdserverpb.AlarmRequest{
			Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: r.member.ID(), Alarm: etcdserverpb.AlarmType_CORRUPT,
		}))
		awaitCorruptionAlarm(f, r.member)
		return func() { f.kv.put("writable", "again") }
	}},
	{sections: []string{"The last copy is damaged", "Restoring every member"}, cause: func(f *fixture, r *recovery) func() {
		want := f.check.state()
		must(f.cluster.Stop(f.ctx()))
		r.member = f.cluster.Members()[0]
		must(os.WriteFile(got(filepath.Glob(filepath.Join(r.member.DataDir(), "log", "*.seg")))[0], []byte("damaged"), 0o600))
		refuses(got(r.member.StartRefused(f.ctx())), "corrupt")
		return func() { f.check.expectRecovered(want) }
	}},
	{sections: []string{"A release is bad"}, cause: func(f *fixture, _ *recovery) func() {
		want := f.check.state()
		f.cluster.Kill()
		return func() {
			f.versions.expectAllAt(cluster.Settled(v36))
			f.check.expectState(want)
		}
	}},
	{sections: []string{"A write was wrong"}, cause: func(f *fixture, r *recovery) func() {
		const key, value = "a key", "two\nlines, and \x00 bytes\n"
		r.variables = []string{"KEY=" + key, fmt.Sprint("REVISION=", f.kv.put(key, value))}
		got(f.client().Delete(f.ctx(), key))
		return func() {
			gomega.Expect(got(f.client().Get(f.ctx(), key)).Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", []byte(value))))
		}
	}},
}

// recoveryGuideSpecs run the commands of the recovery guide, as guideSpecs do those
// of the others. They need the etcdctl that "make etcd" builds beside rungctl.
func (s *suite) recoveryGuideSpecs() {
	docs := findDocs()
	if docs == "" {
		return
	}
	path := filepath.Join(docs, "recovery.md")
	s.spec("recovery.md has no command that is not run", tags(Quick), func(*fixture) {
		sections := readGuide(path)
		for _, symptom := range symptoms {
			maps.DeleteFunc(sections, func(heading string, _ []block) bool { return slices.Contains(symptom.sections, heading) })
		}
		gomega.Expect(sections).To(gomega.BeEmpty())
	})

	for _, symptom := range symptoms {
		s.spec("recovery.md works: "+strings.Join(symptom.sections, ", "), nil, func(f *fixture) {
			r := &recovery{f: f, tools: got(filepath.Abs(filepath.Join(filepath.Dir(s.Rungctl), "etcd")))}
			if _, err := os.Stat(filepath.Join(r.tools, "etcdctl")); err != nil {
				ginkgo.Skip("the guide needs etcdctl: run `make etcd`")
			}
			f.setup.start(s.newest(), withFlags(symptom.flags...))
			storeHistory(f)
			recovered := symptom.cause(f, r)
			sections := readGuide(path)
			for _, section := range symptom.sections {
				gomega.Expect(sections).To(gomega.HaveKey(section))
				for _, b := range sections[section] {
					r.follow(b)
				}
			}
			must(f.cluster.AwaitReady(f.ctx()))
			recovered()
			expectListed(f)
			f.admin.awaitVoters(3)
			f.check.finish()
		})
	}
}

// recovery is the reader of the guide.
type recovery struct {
	f *fixture
	// tools is the directory of etcdctl.
	tools string
	// member is the one that the guide calls "that member".
	member *cluster.Member
	// variables are NAME=value.
	variables []string
}

// follow runs a block on the members that its first line names, or else once.
func (r *recovery) follow(b block) {
	ginkgo.GinkgoHelper()
	members, together := r.f.cluster.Members(), false
	switch b[0] {
	case "# On that member", "# On every member that is left":
		members, b = []*cluster.Member{r.member}, b[1:]
	case "# On each other member in turn":
		members, b = slices.DeleteFunc(members, func(m *cluster.Member) bool { return m == r.member }), b[1:]
	case "# On every member":
		together, b = true, b[1:]
	default:
		members = members[:1]
	}
	for _, m := range members {
		for _, line := range b {
			r.run(m, line)
		}
		if !together && m.Running() {
			must(m.AwaitReady(r.f.ctx()))
		}
	}
}

func (r *recovery) run(m *cluster.Member, line string) {
	ginkgo.GinkgoHelper()
	switch words := strings.Fields(line); {
	case words[0] == "start-rung" && (len(words) == 1 || strings.HasPrefix(words[1], "--")):
		ginkgo.By("$ " + line)
		m.Flags = words[1:]
		must(m.Start())
	case words[0] == "start-rung", words[0] == "stop-rung":
		runGuideLine(r.f, m, line)
	default:
		flags := append(m.IdentityFlags(), "--backend="+m.Backend, "--consensus="+m.Consensus)
		setting := "PATH=" + shellQuote(r.tools) + `:"$PATH"`
		for _, variable := range slices.Concat(r.variables, []string{
			"NAME=" + m.Name, "PEER_URL=" + m.PeerURL(), fmt.Sprintf("ID=%x", m.ID()), "MEMBER_FLAGS=" + strings.Join(flags, " "),
		}) {
			name, value, _ := strings.Cut(variable, "=")
			setting += " " + name + "=" + shellQuote(value)
		}
		ginkgo.By("$ " + line)
		shell(r.f, m, setting+"; "+line).complete(0)
	}
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
