package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/server"
)

func TestAMemberWhoseLogWasDeletedDoesNotStart(t *testing.T) {
	dir := shortDir(t)
	if err := start(t, embedded(dir)).Stop(); err != nil {
		t.Fatal(err)
	}
	segments, err := filepath.Glob(filepath.Join(dir, "data", "log", "*.seg"))
	if err != nil || len(segments) == 0 {
		t.Fatalf("found the segments %q, %v", segments, err)
	}
	for _, path := range segments {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 {
		member, err := server.Start(t.Context(), embedded(dir))
		if err == nil {
			err = member.Stop()
		}
		if err == nil || !strings.Contains(err.Error(), "is empty") {
			t.Fatalf("got %v, want a refusal", err)
		}
	}
}
