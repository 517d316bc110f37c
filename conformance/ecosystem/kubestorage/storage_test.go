package kubestorage

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	etcdfeature "k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
)

func allCases() []testCase {
	all := slices.Clone(cases)
	for _, streaming := range []bool{false, true} {
		for _, c := range listingCases {
			variant := gates{features.EtcdRangeStream: streaming}
			maps.Copy(variant, c.gates)
			all = append(all, testCase{name: fmt.Sprintf("%s,RangeStream=%t", c.name, streaming), gates: variant, run: c.run})
		}
	}
	return all
}

// Feature gates are global, so the cases take turns.
func TestStorage(t *testing.T) {
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		for _, c := range allCases() {
			t.Run(c.name, func(t *testing.T) {
				for gate, on := range c.gates {
					gatetesting.SetFeatureGateDuringTest(t, feature.DefaultFeatureGate, gate, on)
				}
				c.run(rig.Context(t), t, newFixture(t, subject, c.flags))
				require.True(t, etcdfeature.DefaultFeatureSupportChecker.Supports(storage.RangeStream), "the store has fallen back to paging")
			})
		}
	})
}

// A newer Kubernetes may bring more tests.
func TestNoCaseIsLeftOut(t *testing.T) {
	t.Setenv("GOWORK", "off")
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "k8s.io/apiserver/pkg/storage/etcd3").Output()
	require.NoError(t, err)
	theirs := testsCalled(t, filepath.Join(strings.TrimSpace(string(dir)), "*_test.go"))
	require.NotEmpty(t, theirs)
	require.Equal(t, theirs, testsCalled(t, "cases_test.go"))
	t.Logf("%d test functions in %d cases", len(theirs), len(allCases()))
}

func testsCalled(t *testing.T, pattern string) (names []string) {
	call := regexp.MustCompile(`\b(?:storagetesting|kube)\.(Run\w+)`)
	files, err := filepath.Glob(pattern)
	require.NoError(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range call.FindAllStringSubmatch(string(source), -1) {
			if !strings.HasPrefix(match[1], "RunBenchmark") {
				names = append(names, match[1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
