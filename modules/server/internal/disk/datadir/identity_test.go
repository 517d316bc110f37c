package datadir

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
)

func TestOnlyACopyIsTakenForOne(t *testing.T) {
	d := created(t)
	expect := func(want bool, after string) {
		t.Helper()
		if got := d.IsCopy(); got != want {
			t.Fatalf("after %s, IsCopy is %v", after, got)
		}
	}
	expect(false, "creation")
	check(t, d.MarkOriginal())
	for _, storage := range []string{"3.7.200", "3.7.100"} {
		check(t, d.SetStorageVersion(version.MustParse(storage)))
		expect(false, "a change of layout")
	}

	earlier, err := os.ReadFile(filepath.Join(d.Path(), identityName))
	check(t, err)
	check(t, d.MarkOriginal())
	expect(false, "another start")
	check(t, os.WriteFile(filepath.Join(d.Path(), identityName), earlier, fileMode))
	expect(true, "a copy was written over it")
	check(t, d.update(func(r *record) error { r.Identified = false; return nil }))
	expect(false, "a released build wrote the stamp")
}
