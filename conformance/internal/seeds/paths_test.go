package seeds

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rungkv/rung/conformance/internal/simulator"
)

// story reads events that are written as "m1 logged some text", with semicolons between.
func story(text string) (events []simulator.Event) {
	for line := range strings.SplitSeq(text, "; ") {
		words := append(strings.SplitN(line, " ", 3), "")
		events = append(events, simulator.Event{Machine: words[0], Kind: simulator.EventKind(words[1]), Text: words[2]})
	}
	return events
}

func named(name string) int {
	return slices.IndexFunc(Paths, func(p Path) bool { return p.Name == name })
}

func TestAPathNeedsItsEventsOnOneMemberAndInOrder(t *testing.T) {
	const killed, serves = "m1 signalled killed", "m1 logged ready to serve client requests"
	for name, stories := range map[string]map[string]bool{
		"a snapshot during a downgrade": {
			"m1 logged downgrade enabled; m1 logged sending a snapshot":                            true,
			"m1 logged sending a snapshot; m1 logged downgrade enabled":                            false,
			"m1 logged downgrade enabled; m1 logged downgrade ended; m1 logged sending a snapshot": false,
			"m1 logged downgrade enabled; m1 exited 0; m1 logged sending a snapshot":               false,
		},
		"a leader's crash in a cut-over": {
			"m1 reached move-fenced; " + killed:                        true,
			"m2 reached move-fenced; " + killed:                        false,
			"m1 reached move-fenced; m1 signalled terminated":          false,
			"m1 reached move-fenced; m1 reached move-owned; " + killed: false,
		},
		"a crash during recovery": {
			killed + "; m1 started; " + killed:                                        true,
			killed + "; " + killed:                                                    false,
			"m1 started; " + killed:                                                   false,
			killed + "; m1 started; " + serves + "; " + killed:                        false,
			killed + "; m1 started; " + serves + "; m1 exited; m1 started; " + killed: false,
		},
		"a power cut that tears what is not synced": {"- planned m1 lost power, keeping some sectors": true, "- planned m1 lost power": false},
	} {
		for text, want := range stories {
			if got := Paths[named(name)].Reached(story(text)); got != want {
				t.Errorf("%s: %q gives %t", name, text, got)
			}
		}
	}
}

// goSource returns the text of the Go files in a folder of the repository, without the tests.
func goSource(t *testing.T, folder string) string {
	var source strings.Builder
	files := os.DirFS("../../../" + folder)
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			var text []byte
			text, err = fs.ReadFile(files, name)
			source.Write(text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return source.String()
}

func TestThePathsKeepUpWithTheProduct(t *testing.T) {
	product, own := goSource(t, "modules"), goSource(t, "conformance/internal/seeds")
	steps := map[string]bool{}
	for _, found := range regexp.MustCompile(`(?:failpoint\.Reach\(|Failpoint: +)"(.*?)"`).FindAllStringSubmatch(product, -1) {
		if steps["the step "+found[1]] = true; named("the step "+found[1]) < 0 {
			t.Errorf("the failpoint %s has no path; add it to Paths", found[1])
		}
	}
	for _, path := range Paths {
		if strings.HasPrefix(path.Name, "the step ") && !steps[path.Name] {
			t.Errorf("%s is no failpoint", path.Name)
		}
	}
	for _, found := range regexp.MustCompile(`logged\((".*?)"\)`).FindAllStringSubmatch(own, -1) {
		if !strings.Contains(product, found[1]) {
			t.Errorf("the product no longer logs %s\"", found[1])
		}
	}
}

func TestThePathsKeepUpWithThePlans(t *testing.T) {
	plans := slices.Collect(Engines{}.Plans(1, 10*lookAhead))
	var unsuited []string
	for _, path := range Paths {
		if !slices.ContainsFunc(plans, path.Suits) {
			unsuited = append(unsuited, path.Name)
		}
	}
	want := []string{
		"the step batch-in-parts", "the step rollback-batch", "the step move-staged",
		"the step copy-unstamped", "the step setting-etcd-aside", "the step setting-former-aside", "the step conversion-filled",
	}
	if !slices.Equal(unsuited, want) {
		t.Errorf("no plan suits %q", unsuited)
	}
}
