package version_test

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
)

var v = version.MustParse

func catalogue(t *testing.T) version.Catalogue {
	t.Helper()
	c, err := version.NewCatalogue(
		version.Release{Version: v("3.4"), Adds: []version.Feature{"legacy"}},
		version.Release{Version: v("3.6"), Adds: []version.Feature{"hashes"}, Removes: []version.Feature{"legacy"}},
		version.Release{Version: v("3.7")},
		version.Release{Version: v("3.7.100"), Adds: []version.Feature{"patched"}},
	)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestParseRefusesWhatIsNotARelease(t *testing.T) {
	for _, text := range []string{"", "3", "v3.6", "3.6.", "3.6.0.1", "3.6.0-rc1", "3.6.0+x", "-3.6", "0.0", "a.b", "3.99999999999999999999"} {
		if got, err := version.Parse(text); !errors.Is(err, version.ErrFormat) {
			t.Errorf("Parse(%q) = %v, %v", text, got, err)
		}
	}
}

func TestResolve(t *testing.T) {
	c := catalogue(t)
	for text, want := range map[string]string{"3.7": "3.7.100", "3.7.0": "3.7.0", "3.7.4": "3.7.0", "3.7.101": "3.7.100", "3.4.31": "3.4.0"} {
		if got, err := c.Resolve(text); err != nil || got.String() != want {
			t.Errorf("Resolve(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	if _, err := c.Resolve("3.5"); !errors.Is(err, version.ErrUnknownRelease) {
		t.Errorf("a missing release gives %v", err)
	}
}

func TestANameResolvesToItsRelease(t *testing.T) {
	c := catalogue(t)
	for release, want := range map[string]string{"3.4.0": "3.4", "3.6.0": "3.6", "3.7.0": "3.7.0", "3.7.100": "3.7.100"} {
		got := c.Name(v(release))
		if back, err := c.Resolve(got); got != want || err != nil || back != v(release) {
			t.Errorf("%s is named %s, which resolves to %s, %v", release, got, back, err)
		}
	}
	// A binary whose catalogue ends at 3.6.0 cannot know that no 3.6.100 followed.
	earlier, err := c.Window(version.Range{Oldest: v("3.4"), Newest: v("3.6")})
	if got := earlier.Name(v("3.6")) + " " + earlier.Name(v("3.8")); err != nil || got != "3.6.0 3.8.0" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestOnlyTheLastRowMayBeOpen(t *testing.T) {
	if _, err := version.NewCatalogue(version.Release{Version: v("3.6"), Open: true}, version.Release{Version: v("3.7")}); err == nil {
		t.Error("a row was appended to an open one")
	}
}

func TestAWindowEndsTheCatalogue(t *testing.T) {
	c, err := catalogue(t).Window(version.Range{Oldest: v("3.6"), Newest: v("3.7")})
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := c.Resolve("3.7"); got != v("3.7.0") {
		t.Errorf("3.7 resolves to %s", got)
	}
	if c.Has(v("3.4")) || c.Enabled(v("3.7.100"), "patched") || !c.Enabled(v("3.7"), "hashes") {
		t.Error("the window reaches past an end, or loses a feature")
	}
	if _, err := c.Window(version.Range{Oldest: v("3.4"), Newest: v("3.7")}); err == nil {
		t.Error("a window was widened")
	}
}

func TestFeaturesComeAndGo(t *testing.T) {
	c := catalogue(t)
	if got := fmt.Sprint(c.Changes(v("3.4"), v("3.7.100"))); got != "[hashes patched] [legacy]" {
		t.Errorf("going up changes %s", got)
	}
	if got := fmt.Sprint(c.Changes(v("3.7"), v("3.4"))); got != "[legacy] [hashes]" {
		t.Errorf("going down changes %s", got)
	}
	if none := (version.Version{}); !c.Enabled(none, "legacy") || c.Enabled(none, "hashes") {
		t.Error("a cluster without a version lacks the first release's features")
	}
}

func TestABadCatalogueIsRefused(t *testing.T) {
	f := []version.Feature{"f"}
	for name, rows := range map[string][]version.Release{
		"empty":        nil,
		"out of order": {{Version: v("3.5")}, {Version: v("3.4")}},
		"added twice":  {{Version: v("3.4"), Adds: f}, {Version: v("3.5"), Adds: f}},
		"never added":  {{Version: v("3.4"), Removes: f}},
	} {
		if _, err := version.NewCatalogue(rows...); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestARemovedFeatureCanReturn(t *testing.T) {
	f := []version.Feature{"route"}
	c, err := version.NewCatalogue(version.Release{Version: v("3.4"), Adds: f},
		version.Release{Version: v("3.5"), Removes: f}, version.Release{Version: v("3.6"), Adds: f})
	if err != nil {
		t.Fatal(err)
	}
	for at, want := range map[string]bool{"3.4": true, "3.5": false, "3.6": true} {
		if c.Enabled(v(at), f[0]) != want {
			t.Errorf("at %s the feature is on: %t, want %t", at, !want, want)
		}
	}
	if on, off := c.Changes(v("3.5"), v("3.6")); len(on) != 1 || len(off) != 0 {
		t.Errorf("going up turns on %v and off %v, want the feature on, once", on, off)
	}
}

func raisingAlone(t *testing.T) version.State {
	t.Helper()
	s, err := version.Bootstrap(1).Initialize(2, v("3.4")).Announce(3, 1, version.Range{Oldest: v("3.4"), Newest: v("3.7")})
	if err != nil || s.Raise != (version.Raise{Name: 3, Target: v("3.7")}) {
		t.Fatalf("no raise was opened: %+v, %v", s, err)
	}
	return s
}

func TestTwoRaisesInOneEntryHaveTwoNames(t *testing.T) {
	first := raisingAlone(t)
	second := first.Hold(3).Finalize(3)
	if got := second.Promise(4, 1, first.Raise); got.Cluster != v("3.4") {
		t.Error("a promise for the abandoned raise counted")
	}
	if got := second.Promise(4, 1, second.Raise); got.Cluster != v("3.7") {
		t.Error("a promise for the open raise did not count")
	}
}

func TestTransitionsLeaveTheOldStateAlone(t *testing.T) {
	s := raisingAlone(t)
	_, _ = s.Promise(4, 1, s.Raise).Downgrade(5, v("3.4"))
	_, _ = s.Remove(4, 1)
	s.Reset(v("3.6"))
	if !reflect.DeepEqual(s, raisingAlone(t)) {
		t.Errorf("the state became %+v", s)
	}
}
