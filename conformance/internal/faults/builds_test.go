package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/internal/cluster"
)

func TestEverySeedMixesTheBuilds(t *testing.T) {
	builds := Builds{Current: fakeBinaries(t, "3.5", "3.6"), Earlier: fakeBinaries(t, "3.5")}
	for builds.Seed = range uint64(4) {
		for release, mixed := range map[cluster.Release]bool{"3.5": true, "3.6": false} {
			onEarlier := 0
			for _, member := range []string{"m1", "m2", "m3"} {
				binary, err := builds.For(member, release)
				if err != nil {
					t.Fatal(err)
				}
				if strings.HasPrefix(string(binary), string(builds.Earlier)) {
					onEarlier++
				}
			}
			if onEarlier == 3 || (onEarlier > 0) != mixed {
				t.Errorf("seed %d runs %s on the earlier build in %d of 3 members", builds.Seed, release, onEarlier)
			}
		}
	}
}

func fakeBinaries(t *testing.T, releases ...string) cluster.Binaries {
	dir := t.TempDir()
	for _, release := range releases {
		if err := os.Mkdir(filepath.Join(dir, release), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, release, "rung"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return cluster.Binaries(dir)
}
