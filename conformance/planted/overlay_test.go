package main

import (
	"strings"
	"testing"
)

func TestEveryPatchStillApplies(t *testing.T) {
	if _, err := patched("../..", defects); err != nil {
		t.Fatal(err)
	}
}

func TestAPatchThatNoLongerAppliesIsAnError(t *testing.T) {
	for _, find := range []string{"no such text", "func "} {
		_, err := patched("../..", []defect{{name: "stale", patches: []patch{{server + "api/kv.go", find, ""}}}})
		if err == nil || !strings.Contains(err.Error(), "mend the patch") {
			t.Errorf("a patch of %q gave %v", find, err)
		}
	}
}
