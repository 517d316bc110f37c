package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestACombinationLinksNoOtherPlugIn(t *testing.T) {
	libraries := map[string]string{
		"bbolt":     "rung/modules/backend-bbolt",
		"pebble":    "github.com/cockroachdb/pebble",
		"etcdraft":  "go.etcd.io/raft",
		"hashiraft": "github.com/hashicorp/raft",
	}
	for _, tags := range []string{"", "bbolt etcdraft", "bbolt hashiraft", "pebble etcdraft", "pebble hashiraft"} {
		packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-tags", tags, ".").Output()
		if err != nil {
			t.Fatal(err)
		}
		for engine, library := range libraries {
			want := tags == "" || strings.Contains(tags, engine)
			if linked := strings.Contains(string(packages), library); linked != want {
				t.Errorf("with tags %q, %s is linked: %t", tags, library, linked)
			}
		}
	}
}
