// Frozen writes the data that pins Rung's formats, and its test opens that data
// with today's binaries.
//
//	testdata/3.7.0/expected.txt           what clients saw before the kill
//	testdata/3.7.0/bbolt-etcdraft.tar.gz  the data directory, and a backup
//
// Every combination of a release ran the same script, so they share one
// expectation. The program writes only files that are missing: one that exists
// stands for data that users hold.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// A backend may write out at any moment, and so spoil an attempt.
const (
	attempts       = 20
	attemptTimeout = 2 * time.Minute
)

func main() {
	if err := freezeMissing("."); err != nil {
		fmt.Fprintln(os.Stderr, "frozen:", err)
		os.Exit(1)
	}
}

func freezeMissing(root repository) error {
	specimens, err := root.specimens()
	if err != nil {
		return err
	}
	for _, s := range specimens {
		if _, err := os.Stat(s.archive); err == nil {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		err := errTailDurable
		for i := 0; i < attempts && errors.Is(err, errTailDurable); i++ {
			err = attempt(root, s)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
		fmt.Println("wrote", s.archive)
	}
	return nil
}

func attempt(root repository, s specimen) error {
	binary, err := root.binary(s.release)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "rung-frozen-")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	if err = freeze(ctx, s, binary, dir); err != nil && !errors.Is(err, errTailDurable) {
		return fmt.Errorf("%w\nthe member's log is in %s", err, dir)
	}
	return errors.Join(err, os.RemoveAll(dir))
}
