package rollout

import (
	"fmt"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
)

func mustParseTarget(t *testing.T, text string) Target {
	t.Helper()
	target, err := ParseTarget(text)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func TestTargets(t *testing.T) {
	for _, test := range []struct{ typed, cluster, want string }{
		// The release meant, then RUNG_TO and RUNG_FROM.
		{"3.7.100", "3.7.0", "3.7.100 3.7.100 3.7.0"},
		{"3.7.0", "3.7.100", "3.7.0 3.7.0 3.7.100"},
		{"3.7.100", "3.4.0", "3.7.100 3.7.100 3.4.0"},
		{"3.7", "3.4.0", "3.7.200 3.7 3.4"},
		{"3.7", "3.7.0", "3.7.200 3.7 3.7.0"},
		{"3.4", "3.7.0", "3.4.0 3.4 3.7.0"},
		{"3.7", "3.7.900", "3.7.900 3.7 3.7.900"},
		{"3.99", "3.6.0", "3.99.0 3.99 3.6"},
		{"3.99.100", "3.6.0", "3.99.100 3.99.100 3.6.0"},
	} {
		target, s := mustParseTarget(t, test.typed), healthyCluster(3, test.cluster)
		if got := fmt.Sprint(target.resolve(s), " ", target, " ", target.spell(s.ClusterVersion)); got != test.want {
			t.Errorf("--to %s from %s: got %s, want %s", test.typed, test.cluster, got, test.want)
		}
	}
	for _, text := range []string{"3", "v3.7", "03.7", "3.7.0100", "3.7.4", "3.4.31", "3.7.100; true"} {
		if target, err := ParseTarget(text); err == nil {
			t.Errorf("%q was taken for %s", text, target)
		}
	}
}

func TestASeriesFollowsWhatTheCommandInstalls(t *testing.T) {
	for _, test := range []struct{ name, typed, installed, other, want string }{
		{"the earlier release of the series", "3.7", "3.7.0", "3.6.0", "3.7.0"},
		{"an exact target", "3.7.100", "3.7.0", "3.6.0", "3.7.100"},
		{"another series", "3.7", "3.6.0", "3.6.0", "3.7.200"},
		{"a member runs the target", "3.7", "3.7.0", "3.7.200", "3.7.200"},
	} {
		s := healthyCluster(3, "3.6")
		r, before := run{Options: Options{To: mustParseTarget(t, test.typed)}}, s.Members[1]
		r.target = r.To.resolve(s)
		s.Members[1].BinaryVersion, s.Members[2].BinaryVersion = version.MustParse(test.installed), version.MustParse(test.other)
		if got := r.installedRelease(s, before).String(); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}
