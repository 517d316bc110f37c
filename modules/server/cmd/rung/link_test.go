package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryFolderIsLinkedAndATagLeavesOutTheOthers(t *testing.T) {
	for _, kind := range []string{"backend", "consensus"} {
		folders, err := filepath.Glob("../../../" + kind + "-*")
		if err != nil || len(folders) == 0 {
			t.Fatal(folders, err)
		}
		tags := []string{""}
		for _, folder := range folders {
			tags = append(tags, strings.TrimPrefix(filepath.Base(folder), kind+"-"))
		}
		for _, tag := range tags {
			packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-tags", tag, ".").Output()
			if err != nil {
				t.Fatal(err)
			}
			for _, engine := range tags[1:] {
				if linked := strings.Contains(string(packages), "rung/modules/"+kind+"-"+engine+"\n"); linked != (tag == "" || tag == engine) {
					t.Errorf(`with the tag %q, %s is linked: %t; run "make engines"`, tag, engine, linked)
				}
			}
		}
	}
}
