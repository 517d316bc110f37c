package main

import (
	"fmt"
	"path/filepath"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// fixture is the frozen data of one release on one combination of engines.
type fixture struct {
	release            version.Version
	backend, consensus string
	// oldest is the catalogue's first release.
	oldest version.Version
	// archive and expectation are paths.
	archive, expectation string
}

func (f fixture) String() string { return fmt.Sprintf("%s/%s-%s", f.release, f.backend, f.consensus) }

// repository is the path of the source tree's root.
type repository string

func (r repository) testdata() string {
	return filepath.Join(string(r), "conformance", "frozen", "testdata")
}

// fixtures lists what must be frozen, the oldest release first. A release that
// is still open has no frozen data.
func (r repository) fixtures() []fixture {
	var fixtures []fixture
	for _, row := range admin.Releases().Releases() {
		if row.Open {
			continue
		}
		dir := filepath.Join(r.testdata(), row.Version.String())
		for _, backend := range []string{"bbolt", "pebble"} {
			for _, consensus := range []string{"etcdraft", "hashiraft"} {
				fixtures = append(fixtures, fixture{
					release: row.Version, oldest: admin.Releases().Base(),
					backend: backend, consensus: consensus,
					archive:     filepath.Join(dir, backend+"-"+consensus+".tar.gz"),
					expectation: filepath.Join(dir, "expected.txt"),
				})
			}
		}
	}
	return fixtures
}

// binary returns today's server for a release.
func (r repository) binary(release version.Version) (cluster.Binary, error) {
	binary, err := cluster.Binaries(filepath.Join(string(r), "bin", "test")).Release(cluster.ReleaseOf(release.String()))
	if err != nil {
		return "", fmt.Errorf("%w: run \"make test-binaries\", with %s in the Makefile's RELEASES", err, release)
	}
	return binary, nil
}
