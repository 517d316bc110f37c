package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/modules/core/version"
)

// specimen is the frozen data of one release on one combination of engines.
type specimen struct {
	release            version.Version
	backend, consensus string
	// oldest is the catalogue's first release.
	oldest version.Version
	// archive and expectation are paths.
	archive, expectation string
}

func (s specimen) String() string { return fmt.Sprintf("%s/%s-%s", s.release, s.backend, s.consensus) }

// repository is the path of the source tree's root.
type repository string

const catalogueFile = "modules/server/internal/release/catalogue.go"

// The catalogue is internal to the server, and a binary shows only its ends, so
// its rows are read from the source.
var catalogueRow = regexp.MustCompile(`\bVersion: +version\.MustParse\("([^"]+)"\)`)

// specimens lists what must be frozen, the oldest release first.
func (r repository) specimens() ([]specimen, error) {
	source, err := os.ReadFile(filepath.Join(string(r), catalogueFile))
	if err != nil {
		return nil, err
	}
	rows := catalogueRow.FindAllStringSubmatch(string(source), -1)
	if len(rows) == 0 {
		return nil, fmt.Errorf("no row of %s matches %s", catalogueFile, catalogueRow)
	}
	var specimens []specimen
	for _, row := range rows {
		dir := filepath.Join(string(r), "conformance", "frozen", "testdata", row[1])
		for _, backend := range []string{"bbolt", "pebble"} {
			for _, consensus := range []string{"etcdraft", "hashiraft"} {
				specimens = append(specimens, specimen{
					release: version.MustParse(row[1]), oldest: version.MustParse(rows[0][1]),
					backend: backend, consensus: consensus,
					archive:     filepath.Join(dir, backend+"-"+consensus+".tar.gz"),
					expectation: filepath.Join(dir, "expected.txt"),
				})
			}
		}
	}
	return specimens, nil
}

// binary returns today's server for a release.
func (r repository) binary(release version.Version) (cluster.Binary, error) {
	binary, err := cluster.Binaries(filepath.Join(string(r), "bin", "test")).Release(cluster.ReleaseOf(release.String()))
	if err != nil {
		return "", fmt.Errorf("%w: run \"make test-binaries\", with %s in the Makefile's RELEASES", err, release.Series())
	}
	return binary, nil
}
