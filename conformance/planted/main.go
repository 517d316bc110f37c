// Command planted shows that the conformance suite can fail. It builds servers
// with defects in them, and requires of each defect that a spec passes while it
// is off and fails, with the expected symptom, while it is on.
//
// The defects exist only in a build overlay, never in the product's source. Run
// it from the repository's root. Arguments name the defects to try. With -engines, the
// defects are in a backend and a consensus module, and package verdict must catch them.
// With -simulate, random seeds of the simulator must.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/onsi/ginkgo/v2/types"
)

const stampVariable = "github.com/rungkv/rung/modules/server/internal/release.stamp"

// releases are those that the chosen specs need.
var releases = []string{"3.4", "3.7.200"}

var errNoSpec = errors.New("no spec is about it; try `make simulate-planted`")

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	restore()
	if err != nil {
		fmt.Fprintln(os.Stderr, "planted:", err)
		os.Exit(1)
	}
}

// finder is a way to catch defects.
type finder interface {
	// build builds into dir all that try needs, with every defect in it.
	build(ctx context.Context, dir string) error
	// try returns what caught a defect, and the line that shows it.
	try(context.Context, defect) (evidence string, err error)
}

func run(ctx context.Context) (err error) {
	var simulated simulation
	inEngines := flag.Bool("engines", false, "plant faults in engines")
	simulate := flag.Bool("simulate", false, "look for the faults with random seeds")
	flag.StringVar(&simulated.engines.Backend, "backend", "", "simulate only this backend")
	flag.StringVar(&simulated.engines.Consensus, "consensus", "", "simulate only this consensus module")
	seed, count := flag.String("seed", "", "the first seed, or alone the one to replay"), flag.String("seeds", "", "how many seeds a fault may take")
	flag.Parse()
	if err := simulated.parse(*seed, *count); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "rung-planted-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	switch {
	case *inEngines:
		return judgeEngines(ctx, dir, flag.Args())
	case *simulate:
		return catch(ctx, &simulated, dir, flag.Args())
	}
	return catch(ctx, &bench{sound: map[string]bool{}}, dir, flag.Args())
}

// catch requires that the named defects are caught, or else all of them.
func catch(ctx context.Context, f finder, dir string, names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(defects, func(d defect) bool { return d.name == name }) {
			return fmt.Errorf("no defect is called %q; see conformance/planted/defects.go", name)
		}
	}
	if err := f.build(ctx, dir); err != nil {
		return err
	}

	tried, caught := 0, 0
	for _, d := range defects {
		if len(names) > 0 && !slices.Contains(names, d.name) {
			continue
		}
		evidence, err := f.try(ctx, d)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(err, errNoSpec) && len(names) == 0 {
			continue
		}
		tried++
		if err != nil {
			fmt.Printf("FAIL    %s: %v\n", d.name, err)
			continue
		}
		caught++
		fmt.Printf("caught  %s\n%s\n", d.name, evidence)
	}
	fmt.Printf("%d of %d planted faults were caught.\n", caught, tried)
	if caught < tried {
		return errors.New("not every fault was caught")
	}
	return nil
}

// bench is a directory with the planted servers and the suite.
type bench struct {
	dir string
	// sound holds the specs that have passed with no defect on.
	sound map[string]bool
}

func (b *bench) path(elem ...string) string { return filepath.Join(b.dir, filepath.Join(elem...)) }

func (b *bench) build(ctx context.Context, dir string) error {
	b.dir = dir
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	files, err := patched(root, defects)
	if err != nil {
		return err
	}
	overlay, err := writeOverlay(b.dir, files)
	if err != nil {
		return err
	}
	builds := [][]string{{"test", "-c", "-o", b.path("matrix.test"), "./conformance/matrix"}, {"build", "-o", b.path("rungctl"), "./tools/rungctl"}}
	for _, release := range releases {
		builds = append(builds, []string{
			"build", "-overlay", overlay, "-tags", "failpoints", "-ldflags", "-s -w -X " + stampVariable + "=" + release,
			"-o", b.path("bin", release, "rung"), "./modules/server/cmd/rung",
		})
	}
	for _, args := range builds {
		if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
		}
	}
	return nil
}

func (b *bench) try(ctx context.Context, d defect) (evidence string, err error) {
	if d.spec == "" {
		return "", errNoSpec
	}
	if !b.sound[d.spec] {
		control, err := b.runSpec(ctx, d.spec, "")
		if err != nil {
			return "", err
		}
		if control.State != types.SpecStatePassed {
			return "", fmt.Errorf("%q does not pass without the fault: %s", control.FullText(), control.Failure.Message)
		}
		b.sound[d.spec] = true
	}
	result, err := b.runSpec(ctx, d.spec, d.name)
	if err != nil {
		return "", err
	}
	if !result.Failed() {
		return "", fmt.Errorf("%q did not notice it", result.FullText())
	}
	messages := result.Failure.Message
	for _, more := range result.AdditionalFailures {
		messages += "\n" + more.Failure.Message
	}
	line := regexp.MustCompile(`(?m).{0,60}(` + d.symptom + `).{0,60}`).FindString(messages)
	if line == "" {
		return "", fmt.Errorf("%q failed, but not with %q: %s", result.FullText(), d.symptom, messages)
	}
	return fmt.Sprintf("        by   %s\n        with %s", result.FullText(), strings.TrimSpace(line)), nil
}

// runSpec runs the one spec that matches, on one combination of engines.
func (b *bench) runSpec(ctx context.Context, spec, defect string) (types.SpecReport, error) {
	report := b.path("report.json")
	if err := os.RemoveAll(report); err != nil {
		return types.SpecReport{}, err
	}
	suite := exec.CommandContext(ctx, b.path("matrix.test"), "-ginkgo.json-report="+report,
		"-ginkgo.label-filter=bbolt && etcdraft", "-ginkgo.focus="+spec)
	suite.Env = append(os.Environ(), variable+"="+defect, "RUNG_BINARIES="+b.path("bin"), "RUNG_CTL="+b.path("rungctl"), "RUNG_REPORTS="+b.path("reports"))
	output, failure := suite.CombinedOutput()

	var runs []types.Report
	text, err := os.ReadFile(report)
	if err == nil {
		err = json.Unmarshal(text, &runs)
	}
	if err != nil || len(runs) != 1 {
		return types.SpecReport{}, fmt.Errorf("the suite left no report: %w\n%s", errors.Join(err, failure), output)
	}
	ran := runs[0].SpecReports.WithLeafNodeType(types.NodeTypeIt).WithState(types.SpecStatePassed | types.SpecStateFailureStates)
	if len(ran) != 1 {
		return types.SpecReport{}, fmt.Errorf("%d specs that match %q ran, and not one", len(ran), spec)
	}
	return ran[0], nil
}
