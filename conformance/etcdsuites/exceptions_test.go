package etcdsuites

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// reasons are the only grounds for an exception. exceptions.txt explains them.
var reasons = []string{"beyond-loopback", "gofail", "private-files", "log-lines", "v2", "grpc-proxy", "gateway"}

// An exception is a test, or a pattern of subtests, that Rung does not pass.
type exception struct {
	name string
	// unrun is a test that is not started. Any other has to fail, or skip itself.
	unrun bool
}

type exceptions []exception

func parseExceptions(text string) (list exceptions, err error) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(line, "#") {
			continue
		}
		if len(fields) < 4 || fields[1] != "unrun" && fields[1] != "fails" || !slices.Contains(reasons, fields[2]) {
			return nil, fmt.Errorf("%q is not: test, unrun or fails, one of %q, and an explanation", line, reasons)
		}
		list = append(list, exception{fields[0], fields[1] == "unrun"})
	}
	return list, nil
}

func readExceptions(t *testing.T) exceptions {
	text, err := os.ReadFile("exceptions.txt")
	require.NoError(t, err)
	list, err := parseExceptions(string(text))
	require.NoError(t, err)
	return list
}

// of returns the exceptions for a top-level test and its subtests.
func (list exceptions) of(test string) exceptions {
	return slices.DeleteFunc(slices.Clone(list), func(e exception) bool { return !strings.HasPrefix(e.name+"/", test+"/") })
}

// covers reports whether name is the excepted test, or below it.
func (e exception) covers(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if matched, _ := path.Match(e.name, name); matched {
			return true
		}
	}
	return false
}

// result is what "go test" prints for a test.
type result string

const (
	pass result = "PASS"
	fail result = "FAIL"
	// skip is etcd's choice: a stub, or a case that does not apply to a cluster of one.
	skip result = "SKIP"
)

// results has each test and subtest of one run.
type results map[string]result

// judge returns the disagreements between the list and a run.
func (list exceptions) judge(run results) (complaints []string) {
	names := slices.Sorted(maps.Keys(run))
	for _, name := range names {
		byItsSubtests := slices.ContainsFunc(names, func(other string) bool { return run[other] == fail && strings.HasPrefix(other, name+"/") })
		if run[name] == fail && !byItsSubtests && !slices.ContainsFunc(list, func(e exception) bool { return e.covers(name) }) {
			complaints = append(complaints, name+" did not pass, and is not listed")
		}
	}
	for _, e := range list {
		if !e.unrun && !slices.ContainsFunc(names, func(name string) bool { return run[name] != pass && e.covers(name) }) {
			complaints = append(complaints, e.name+" is listed, but did not fail")
		}
	}
	return complaints
}

func TestTheListIsHeldToTheResults(t *testing.T) {
	list, err := parseExceptions("# a comment\ne2e/TestA/slow* fails gofail It sleeps in apply.\n")
	require.NoError(t, err)
	require.Empty(t, list.judge(results{"e2e/TestA": fail, "e2e/TestA/slow_apply": fail, "e2e/TestA/plain": pass}))
	require.Equal(t, []string{"e2e/TestA/plain did not pass, and is not listed"},
		list.judge(results{"e2e/TestA": fail, "e2e/TestA/slow_apply": fail, "e2e/TestA/plain": fail}))
	require.Equal(t, []string{"e2e/TestA/slow* is listed, but did not fail"}, list.judge(results{"e2e/TestA": pass, "e2e/TestA/slow_apply": pass}))
	require.Empty(t, list.of("e2e/TestAB"))

	_, err = parseExceptions("e2e/TestA fails not-implemented Later.\n")
	require.Error(t, err)
}
