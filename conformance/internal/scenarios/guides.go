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

	"github.com/rungkv/rung/internal/cluster"
)

// guidePath is one way through a guide's sections.
type guidePath struct {
	from, to cluster.Release
	sections []string
	quick    bool
	// stops says that the whole cluster is down for a time.
	stops bool
}

// guidePaths must visit every section that has commands.
var guidePaths = map[string][]guidePath{
	"upgrading.md": {
		{from: v37, to: v37200, sections: []string{"Within 3.7"}},
		{from: v37100, to: v37100, sections: []string{"Within 3.7", "Back to 3.7.100"}},
		{from: v35, to: v37200, sections: []string{"With one command"}},
		{from: v35, to: v37200, sections: []string{"By hand", "Finalizing"}, quick: true},
		{from: v35, to: v35, sections: []string{"By hand", "Going back before finalizing"}},
		{from: v35, to: v37200, sections: []string{"Offline"}, stops: true},
	},
	"downgrading.md": {
		{from: v37200, to: v35, sections: []string{"Checking first", "With one command"}},
		{from: v37200, to: v35, sections: []string{"Checking first", "Lowering the version by hand", "Replacing the binaries"}, quick: true},
		{from: v37200, to: v37200, sections: []string{"Lowering the version by hand", "Cancelling"}},
		{from: v37200, to: v35, sections: []string{"Offline"}, stops: true},
	},
}

// guideSpecs run the commands that the guides show. They apply only inside
// Rung's own repository.
func (s *suite) guideSpecs() {
	docs := findDocs()
	if docs == "" {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(guidePaths)) {
		path := filepath.Join(docs, name)
		s.spec(name+" has no command that is not run", tags(Quick), func(*fixture) {
			sections := readGuide(path)
			for _, k := range guidePaths[name] {
				for _, section := range k.sections {
					delete(sections, section)
				}
			}
			gomega.Expect(sections).To(gomega.BeEmpty())
		})

		for _, k := range guidePaths[name] {
			s.spec(fmt.Sprintf("%s works: %s", name, strings.Join(k.sections, ", ")), tags(when(k.quick, Quick)), func(f *fixture) {
				f.setup.startLoaded(k.from)
				f.kv.fill(10)
				sections := readGuide(path)
				for _, section := range k.sections {
					gomega.Expect(sections).To(gomega.HaveKey(section))
					for _, block := range sections[section] {
						follow(f, block)
					}
				}
				f.versions.awaitSettled(k.to)
				gomega.Expect(f.admin.awaitIdle(k.to).NextStep).To(haveLineWith("nothing to do"))
				if k.stops {
					f.check.finish()
				} else {
					f.check.finishPlanned()
				}
			})
		}
	}
}

// findDocs looks upwards from the working directory. It returns "" outside the
// repository.
func findDocs() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "conformance", "scenarios", "guides.go")); err == nil {
			return filepath.Join(dir, "docs")
		}
	}
	return ""
}

// block is the lines of one fenced block of shell.
type block []string

// readGuide returns a page's blocks by the heading above them.
func readGuide(path string) map[string][]block {
	ginkgo.GinkgoHelper()
	sections := map[string][]block{}
	for section := range strings.SplitSeq(string(got(os.ReadFile(path))), "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		for _, fenced := range strings.Split(section, "```sh\n")[1:] {
			commands, _, _ := strings.Cut(fenced, "\n```")
			sections[heading] = append(sections[heading], strings.Split(commands, "\n"))
		}
	}
	return sections
}

// follow runs a block once, or for each member if its first line says so.
func follow(f *fixture, b block) {
	ginkgo.GinkgoHelper()
	members := []*cluster.Member{nil}
	switch {
	case strings.HasPrefix(b[0], "# On each member in turn"):
		members, b = f.leaderLast(), b[1:]
	case strings.HasPrefix(b[0], "# On every member"):
		members, b = f.cluster.Members(), b[1:]
	}
	for _, m := range members {
		for _, line := range b {
			runGuideLine(f, m, line)
		}
	}
}

// runGuideLine runs one line of a guide, on a member's host unless that is nil. The
// harness stands in for the two commands that the reader supplies.
func runGuideLine(f *fixture, m *cluster.Member, line string) {
	ginkgo.GinkgoHelper()
	ginkgo.By("$ " + line)
	switch words := strings.Fields(line); words[0] {
	case "stop-rung":
		must(m.Stop(f.ctx()))
	case "start-rung":
		m.Binary = f.binary(cluster.Release(words[1]))
		must(m.Start())
		if len(f.cluster.Running()) == len(f.cluster.Members()) {
			must(f.cluster.AwaitReady(f.ctx()))
			f.load.awaitTraffic()
		}
	default:
		shell(f, m, line).complete(0)
	}
}

// shell starts a line in the setting that the guides describe.
func shell(f *fixture, m *cluster.Member, line string) *rollout {
	ginkgo.GinkgoHelper()
	r := &rollout{f: f, hook: got(os.MkdirTemp(f.dir, "hook"))}
	bin := got(os.MkdirTemp(f.dir, "bin"))
	must(os.Symlink(got(filepath.Abs(f.Rungctl)), filepath.Join(bin, "rungctl")))
	must(os.Symlink(string(f.binary(v37200)), filepath.Join(bin, "rung")))
	must(os.WriteFile(filepath.Join(f.cluster.Dir(), "replace-member"), []byte("#!/bin/sh\n"+hookScript), 0o700))
	env := []string{
		"PATH=" + bin + string(filepath.ListSeparator) + os.Getenv("PATH"), "HOOK=" + r.hook,
		"ETCDCTL_ENDPOINTS=" + strings.Join(f.cluster.Endpoints(), ","), "ETCDCTL_COMMAND_TIMEOUT=30s", "ETCDCTL_DIAL_TIMEOUT=30s",
	}
	if m != nil {
		env = append(env, "DATA_DIR="+m.DataDir())
	}
	r.Process = got(f.cluster.StartTool(cluster.Command{Path: "sh", Args: []string{"-uc", line}, Env: env}))
	return r
}
