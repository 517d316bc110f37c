package etcdsuites

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// likeEtcd holds the setting whose default is not etcd's, and on which its tests rely.
var likeEtcd = []string{"ETCD_STRICT_RECONFIG_INTERVAL=5s"}

// built returns the path of something that "make etcd-suites" has built.
func built(t *testing.T, elements ...string) string {
	path, err := filepath.Abs(filepath.Join("..", "..", "bin", filepath.Join(elements...)))
	require.NoError(t, err)
	_, err = os.Stat(path)
	require.NoError(t, err, `build it with "make etcd-suites"`)
	return path
}

// TestSuites runs one test at a time, since they use fixed ports, and each in a
// process of its own, so that one that hangs takes no other with it.
func TestSuites(t *testing.T) {
	_, err := exec.LookPath("curl")
	require.NoError(t, err, "etcd's tests need curl")
	list := readExceptions(t)
	var all []string
	for _, name := range []string{"common", "e2e"} {
		s := suite{name: name, program: built(t, "suites", name+".test"), dir: workingDirectory(t)}
		tests := s.list(t)
		for _, test := range tests {
			all = append(all, name+"/"+test)
		}
		t.Run(name, func(t *testing.T) {
			counts := map[outcome]int{}
			for _, test := range tests {
				t.Run(test, func(t *testing.T) { counts[s.check(t, test, list.of(name+"/"+test))]++ })
			}
			t.Logf("%s has %d tests: %v", name, len(tests), counts)
		})
	}
	for _, e := range list {
		require.True(t, slices.ContainsFunc(all, func(test string) bool { return len(exceptions{e}.of(test)) > 0 }), "%s is listed, but is no test", e.name)
	}
}

// workingDirectory is writable, and has etcd's certificates where its tests look.
func workingDirectory(t *testing.T) string {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "go.etcd.io/etcd/tests/v3").Output()
	require.NoError(t, err)
	root := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(strings.TrimSpace(string(module)), "fixtures"), filepath.Join(root, "fixtures")))
	require.NoError(t, os.Mkdir(filepath.Join(root, "suite"), 0o700))
	return filepath.Join(root, "suite")
}

type suite struct{ name, program, dir string }

type outcome string

const (
	passed    outcome = "passed"
	partly    outcome = "passed but for listed subtests"
	skipped   outcome = "skipped by etcd"
	excepted  outcome = "listed"
	different outcome = "not as listed"
)

func (s suite) command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.program, append(args, "-bin-dir="+filepath.Dir(s.program))...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), likeEtcd...)
	return cmd
}

func (s suite) list(t *testing.T) []string {
	names, err := s.command("-test.list=^Test").Output()
	require.NoError(t, err)
	require.NotEmpty(t, names)
	return strings.Fields(string(names))
}

var resultLine = regexp.MustCompile(`(?m)^\s*--- (PASS|FAIL|SKIP): (\S+) \(`)

func (s suite) check(t *testing.T, test string, listed exceptions) outcome {
	whole := s.name + "/" + test
	if slices.Contains(listed, exception{whole, true}) {
		t.Log("not run")
		return excepted
	}
	var unrun []string
	for _, e := range listed {
		if e.unrun {
			unrun = append(unrun, strings.ReplaceAll(regexp.QuoteMeta(strings.TrimPrefix(e.name, s.name+"/")), `\*`, ".*"))
		}
	}
	// The servers hang up with their terminals if the time runs out.
	// The exit status also counts a server that is still stopping as the test ends.
	output, _ := s.command("-test.v", "-test.timeout=10m", "-test.run=^"+test+"$", "-test.skip="+strings.Join(unrun, "|")).CombinedOutput()
	run := results{whole: fail}
	for _, match := range resultLine.FindAllSubmatch(output, -1) {
		run[s.name+"/"+string(match[2])] = result(match[1])
	}

	switch complaints := listed.judge(run); {
	case len(complaints) > 0:
		report := filepath.Join(built(t, "suites"), s.name+"-"+test+".log")
		require.NoError(t, os.WriteFile(report, output, 0o644))
		t.Errorf("%s\nThe output is in %s", strings.Join(complaints, "\n"), report)
		return different
	case len(listed) == 0 && run[whole] == skip:
		return skipped
	case len(listed) == 0:
		return passed
	case listed[0].name == whole:
		return excepted
	}
	return partly
}
