package main

import (
	"strings"
	"testing"
)

func TestEveryPatchStillApplies(t *testing.T) {
	for _, list := range [][]defect{defects, engines[0].faults, engines[1].faults} {
		if _, err := patched("../..", list); err != nil {
			t.Error(err)
		}
	}
}

func TestAPatchThatNoLongerAppliesIsAnError(t *testing.T) {
	for _, find := range []string{"no such text", "func "} {
		_, err := patched("../..", []defect{{name: "stale", patches: []patch{{server + "front/api/kv.go", find, ""}}}})
		if err == nil || !strings.Contains(err.Error(), "mend the patch") {
			t.Errorf("a patch of %q gave %v", find, err)
		}
	}
}
