package config

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

// Backup says where the cluster is continuously backed up. If To is zero it is not.
type Backup struct {
	To objectstore.URL
	// With a URL, either KeyFile or Unencrypted is set.
	KeyFile     string
	Unencrypted bool
	Retention   time.Duration
	// CheckInterval is zero if the backup is never checked.
	CheckInterval time.Duration
	// Hold is the longest that the removal of compacted history waits for the backup.
	Hold time.Duration
}

func (d *draft) backupSettings() []setting {
	b := &d.Backup
	settings := []setting{
		{name: "backup-to", protective: true, value: parsed(&b.To, "URL", objectstore.ParseURL), help: "Back up continuously to file:///DIRECTORY or s3://BUCKET/PREFIX."},
		{name: "backup-key-file", protective: true, value: parsed(&b.KeyFile, "text", keyFilePath), help: "The keys that encrypt the backup, as rung backup keygen writes them."},
		{name: "backup-unencrypted", value: boolean(&b.Unencrypted), initial: "false", help: "Back up without a key. Whoever can read the store can then read all data."},
		{name: "backup-retention", value: longDuration(&b.Retention, time.Second), initial: "7d", help: "How far back a restore can reach."},
		{name: "backup-check-interval", value: longDuration(&b.CheckInterval, 0), initial: "24h", help: "The time between checks that the backup restores to the cluster's own hash. 0: never."},
		{name: "backup-hold", value: longDuration(&b.Hold, 0), initial: "1h", help: "How long compacted history is kept for a backup that has fallen behind."},
	}
	for i := range settings {
		settings[i].own = true
	}
	return settings
}

// keyFilePath refuses a secret key in place of its file's name, since errors show that name.
func keyFilePath(text string) (string, error) {
	if strings.Contains(text, "AGE-SECRET-KEY-") {
		return "", errors.New("it holds the key itself; give the name of a file that has the key")
	}
	return text, nil
}

func (l *loader) validateBackup() {
	b := l.Backup
	switch {
	case b.To.IsZero():
		for _, s := range new(draft).backupSettings() {
			if a := l.inEffect[l.spellings[s.name]]; a.origin != "" && !sameValue(a, assignment{text: s.initial}) {
				l.warn("%s has no effect without --backup-to", a.origin)
			}
		}
	case b.KeyFile == "" && !b.Unencrypted:
		l.fail("--backup-to needs --backup-key-file, which `rung backup keygen` makes; to back up without encryption, set --backup-unencrypted")
	case b.KeyFile != "" && b.Unencrypted:
		l.fail("--backup-key-file and --backup-unencrypted contradict each other; remove one of them")
	}
	if b.To.Dir() == "" {
		return
	}
	store := followLinks(b.To.Dir())
	for _, own := range []struct{ flag, dir string }{{"--data-dir", l.DataDir}, {"--wal-dir", l.WALDir}} {
		if own.dir == "" {
			continue
		}
		if dir := followLinks(own.dir); isWithin(store, dir) || isWithin(dir, store) {
			l.fail("--backup-to (%s) and %s (%q) overlap, and would be lost together; back up to a directory on another disk", b.To, own.flag, own.dir)
		}
	}
	if b.KeyFile != "" && isWithin(followLinks(b.KeyFile), store) {
		l.fail("--backup-key-file is inside %s, where whoever reads the backup has its key too; keep it elsewhere", b.To)
	}
}

func isWithin(name, dir string) bool {
	relative, err := filepath.Rel(dir, name)
	return err == nil && filepath.IsLocal(relative)
}

// followLinks makes a path absolute, and resolves the part of it that exists. It gives up
// on a file system that has hung, since a member must start while its backup's store is down.
func followLinks(name string) string {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return name
	}
	resolved := make(chan string, 1)
	go func() {
		for dir, rest := absolute, ""; ; dir, rest = filepath.Dir(dir), filepath.Join(filepath.Base(dir), rest) {
			if target, err := filepath.EvalSymlinks(dir); err == nil || dir == filepath.Dir(dir) {
				resolved <- filepath.Join(target, rest)
				return
			}
		}
	}()
	select {
	case target := <-resolved:
		return target
	case <-time.After(time.Second):
		return absolute
	}
}

// longDuration takes days too, and no bare number but 0, since other tools count in days, hours or files.
func longDuration(field *time.Duration, least time.Duration) value {
	return parsed(field, "time", func(text string) (time.Duration, error) {
		length, ok := parseDays(text)
		switch _, notBare := strconv.ParseUint(text, 10, 32); {
		case !ok && notBare == nil:
			return 0, fmt.Errorf("%s has no unit; write it like %[1]sd or %[1]sh", text)
		case !ok:
			return 0, fmt.Errorf("%q is not a time of at most 290 years; write it like 30m, 12h, 7d or 1d12h", text)
		case length < least:
			return 0, fmt.Errorf("%s is too short; the least is %s", text, least)
		}
		return length, nil
	})
}

// withDays leaves out 1.000d, which reads differently from country to country.
var withDays = regexp.MustCompile(`^([0-9]{1,6}(?:\.[0-9]{1,2})?)d([0-9].*[a-z])?$`)

func parseDays(text string) (length time.Duration, ok bool) {
	match := withDays.FindStringSubmatch(text)
	if match == nil {
		length, err := time.ParseDuration(text)
		return length, err == nil
	}
	asHours, badDays := time.ParseDuration(match[1] + "h")
	rest, badRest := time.ParseDuration("0s" + match[2])
	return 24*asHours + rest, badDays == nil && badRest == nil && asHours <= (math.MaxInt64-rest)/24
}
