// Frozen writes the data that pins Rung's formats, and its test opens that data
// with today's binaries.
//
//	testdata/3.7.0/expected.txt           what clients saw before the kill
//	testdata/3.7.0/bbolt-etcdraft.tar.gz  the data directory, and a backup
//	testdata/migrated/*.tar.gz            such a directory after a migration
//	testdata/snapshots/*.tar.gz           one that has sent a peer snapshot, and that snapshot
//	testdata/continuous/*.tar.gz          a continuous backup, and what clients saw at three points
//
// From 3.7.100 on, the member began with a move from another cluster. The archive also
// holds its directory as it was killed after that, and what clients saw then.
//
// Every combination of a release ran the same script, so they share one
// expectation. The released commit's binaries make the migrated ones and the snapshots.
// The program writes only files that are missing: one that exists stands
// for data that users hold.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// A backend may write out at any moment, and the attempt must then be repeated.
const (
	attempts       = 20
	attemptTimeout = 2 * time.Minute
)

func main() {
	released := flag.String("released", "", "the directory of the released commit's servers")
	flag.Parse()
	if err := freezeMissing(".", cluster.Binaries(*released)); err != nil {
		fmt.Fprintln(os.Stderr, "frozen:", err)
		os.Exit(1)
	}
}

func freezeMissing(root repository, released cluster.Binaries) error {
	fixtures := root.fixtures()
	for _, f := range fixtures {
		err := writeIfMissing(f.archive, func(ctx context.Context, dir string) error {
			binary, err := root.binary(f.release)
			if err != nil {
				return err
			}
			return freeze(ctx, f, binary, dir)
		})
		if err != nil {
			return err
		}
	}
	for _, d := range root.derivedFrom(fixtures) {
		err := writeIfMissing(d.archive, func(ctx context.Context, dir string) error { return derive(ctx, d, released, dir) })
		if err != nil {
			return err
		}
	}
	for _, s := range root.samples() {
		err := writeIfMissing(s.archive, func(ctx context.Context, dir string) error { return freezeSample(ctx, root, s, dir) })
		if err != nil {
			return err
		}
	}
	return nil
}

// writer writes one archive, and works in an empty directory.
type writer func(ctx context.Context, dir string) error

func writeIfMissing(archive string, write writer) error {
	if _, err := os.Stat(archive); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err := errTailDurable
	for i := 0; i < attempts && errors.Is(err, errTailDurable); i++ {
		err = attempt(write)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", archive, err)
	}
	fmt.Println("wrote", archive)
	return nil
}

func attempt(write writer) error {
	dir, err := os.MkdirTemp("", "rung-frozen-")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	if err = write(ctx, dir); err != nil && !errors.Is(err, errTailDurable) {
		return fmt.Errorf("%w\nthe member's log is in %s", err, dir)
	}
	return errors.Join(err, os.RemoveAll(dir))
}
