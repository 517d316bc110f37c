package release

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
)

// Append to this list when a release ships. Never edit a line of it.
var shipped = []string{
	"3.4.0 3.4.31 +[gateway-v3beta log-output-flag capnslog-logger log-package-levels-flag local-log-route debugging-db-size-metric] -[]",
	"3.5.0 3.5.13 +[lease-checkpoints auth-status] -[gateway-v3beta log-output-flag capnslog-logger log-package-levels-flag local-log-route debugging-db-size-metric]",
	"3.6.0 3.6.0 +[compaction-hashes] -[]",
	"3.7.0 3.7.0 +[compressed-values range-stream] -[]",
	"3.7.100 3.7.100 +[moves] -[]",
}

func TestShippedRowsNeverChange(t *testing.T) {
	releases := slices.DeleteFunc(slices.Clone(All().Releases()), func(r version.Release) bool { return r.Open })
	if len(releases) != len(shipped) {
		t.Fatalf("the catalogue has %d shipped rows and %d are pinned", len(releases), len(shipped))
	}
	for i, r := range releases {
		if got := fmt.Sprintf("%s %s +%v -%v", r.Version, r.Reports, r.Adds, r.Removes); got != shipped[i] {
			t.Errorf("row %d is\n%s\nbut shipped as\n%s", i, got, shipped[i])
		}
	}
}

func TestStampsChooseTheWindow(t *testing.T) {
	for _, tc := range []struct{ oldest, stamp, want string }{
		{"", "3.5", "3.4.0 to 3.5.0"},
		{"3.6", "3.7", "3.6.0 to 3.7.200"},
		{"3.6", "3.7.0", "3.6.0 to 3.7.0"},
		{"", "", All().Range().String()},
		{"3.6", "3.5", ""},
		{"", "2.9", ""},
		{"x", "", ""},
	} {
		c, err := window(All(), tc.oldest, tc.stamp)
		if (err != nil) != (tc.want == "") || err == nil && c.Range().String() != tc.want {
			t.Errorf("oldest %q, stamp %q: got error %v, want range %q", tc.oldest, tc.stamp, err, tc.want)
		}
	}
}
