package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// keyVariable is the server's variable for --backup-key-file.
const keyVariable = "ETCD_BACKUP_KEY_FILE"

// keyFlags say how a continuous backup is encrypted.
type keyFlags struct {
	file        string
	unencrypted bool
}

func (f *keyFlags) define(flags *flag.FlagSet) {
	flags.StringVar(&f.file, "backup-key-file", "", "The `FILE` with the keys of a continuous backup. Default: $"+keyVariable+".")
	flags.BoolVar(&f.unencrypted, "backup-unencrypted", false, "Ignore $"+keyVariable+". A backup without a key needs no flag.")
}

// path is empty if there is no key file.
func (f keyFlags) path(environ []string) (path string) {
	if f.file != "" || f.unencrypted {
		return f.file
	}
	for _, pair := range environ {
		if value, found := strings.CutPrefix(pair, keyVariable+"="); found {
			path = strings.TrimSpace(value)
		}
	}
	return path
}

// defineCount declares a flag for a number that counts from 1. It is read in decimal, since
// a timeline's folder has leading zeros.
func defineCount[N timeline.Number | int64](flags *flag.FlagSet, into *N, name, usage string) {
	flags.Func(name, usage, func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if *into = N(n); err != nil || n < 1 {
			return errors.New("write a whole number of at least 1, as `rung backup list` shows it")
		}
		return nil
	})
}

// continuous is a continuous backup that is open for reading.
type continuous struct {
	timeline.Backup
	url       objectstore.URL
	timelines []timeline.Timeline
}

// withContinuous opens the backup at a URL, and lists its timelines.
func (env Env) withContinuous(ctx context.Context, operand string, key keyFlags, use func(continuous) error) (err error) {
	if err := refuseDirectory(operand); err != nil {
		return err
	}
	var c continuous
	if c.url, err = objectstore.ParseURL(operand); err != nil {
		return usageError{err}
	}
	if c.Keys, err = timeline.ReadKeys(key.path(env.Environ)); err != nil {
		return err
	}
	store, err := objectstore.Open(c.url, env.Host, env.Environ)
	if err != nil {
		return err
	}
	defer store.Close()
	c.Store = &retrying{Store: store}
	if c.timelines, err = c.Timelines(ctx); err != nil {
		return err
	}
	return use(c)
}

// refuseDirectory says how to name a directory as a URL.
func refuseDirectory(operand string) error {
	if info, err := os.Stat(operand); objectstore.IsURL(operand) || err != nil || !info.IsDir() {
		return nil
	}
	dir, err := filepath.Abs(operand)
	if err != nil {
		return err
	}
	return usagef("%q is a directory; if it holds a continuous backup, write %s", operand, printable(objectstore.InDirectory(dir).String()))
}

// noTimelines explains a URL at which nothing was found.
func (c continuous) noTimelines() error {
	return fmt.Errorf("there is no timeline at %s; give the URL as it was in --backup-to", c.url)
}
