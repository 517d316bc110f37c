package verdict

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/rungkv/rung/modules/server/admin"
)

// stamp is the variable that makes a server one release.
const stamp = "github.com/rungkv/rung/modules/server/internal/release.stamp"

// only returns the flag that runs just this test.
func only(t *testing.T) string {
	return "-test.run=^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
}

// run is the outcome of one part.
type run struct {
	part  string
	unrun bool
	specs types.SpecReports
	seed  int64
	// exit is how the process ended, and output what it wrote.
	exit   error
	output string
}

func (r run) failed() bool { return r.exit != nil }

// start runs a part to its end.
func start(t *testing.T, part, binaries string) run {
	results := filepath.Join(t.TempDir(), "results.json")
	cmd := exec.CommandContext(t.Context(), os.Args[0], only(t), "-ginkgo.json-report="+results, "-ginkgo.no-color", "-ginkgo.v", "-ginkgo.silence-skips")
	for _, arg := range os.Args[1:] {
		if strings.HasPrefix(strings.TrimLeft(arg, "-"), "ginkgo.") {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	cmd.Env = append(os.Environ(), partVariable+"="+part, binariesVariable+"="+binaries)
	output, exit := cmd.CombinedOutput()
	r := run{part: part, exit: exit, output: string(output)}

	var suites []types.Report
	encoded, err := os.ReadFile(results)
	if err == nil {
		err = json.Unmarshal(encoded, &suites)
	}
	if err != nil || len(suites) != 1 {
		r.exit = fmt.Errorf("the process ended before its last spec (%v)", exit) //nolint:errorlint // exit may be nil
		return r
	}
	r.specs, r.seed = suites[0].SpecReports.WithLeafNodeType(types.NodeTypeIt), suites[0].SuiteConfig.RandomSeed
	return r
}

// buildServers returns a directory with a server for each release.
func buildServers(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	quoted := "'" + strings.ReplaceAll(only(t), "'", `'\''`) + "'"
	script := "#!/bin/sh\n" + partVariable + "='" + serverPart + `' exec "$0.test" ` + quoted + ` -- "$@"` + "\n"
	for _, release := range admin.Releases().Releases() {
		path := filepath.Join(dir, release.Version.String(), "rung")
		build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-tags="+buildTags(), "-o", path+".test",
			"-ldflags=-s -w -X "+stamp+"="+release.Version.String())
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building release %s: %v\n%s", release.Version, err, output)
		}
		if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// buildTags are the test's own, and the one that lets scenarios kill a server at a step.
func buildTags() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "-tags" {
				return setting.Value + ",failpoints"
			}
		}
	}
	return "failpoints"
}
