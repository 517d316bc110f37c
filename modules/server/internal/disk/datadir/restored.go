package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
)

// formerName is where a member's data goes once a restored "member" has been put beside it.
const formerName = "rung-former"

// ErrNoRoom means that a disk is too small for a conversion.
var ErrNoRoom = errors.New("has too little free space")

// freeSpace is a variable so that tests can have a small disk.
var freeSpace = space.Free

// OpenRestored locks a directory whose "member" etcdutl has made, and has room for so many
// bytes. It is [Dir.Empty]: the caller goes on to [Dir.Create], and then [Dir.SetEtcdAside].
// What Rung had at its top before is set aside, as in the newer layout it went with "member".
func OpenRestored(path string, wants Wants, bytes int64) (*Dir, error) {
	return newDir(wants.Files, path, etcdConverted).open(false, func(d *Dir) error {
		return inOrder(func() error { return d.admitConversion(wants, bytes) }, d.dropUnfinishedConversion, d.setFormerAside, d.Tidy)
	})
}

// PreviewRestored returns the refusal that [OpenRestored] would meet, like [Preview].
func PreviewRestored(path string, wants Wants, bytes int64) error {
	d := newDir(nil, path, etcdConverted)
	return inOrder(d.load, func() error { return d.admitConversion(wants, bytes) })
}

func (d *Dir) admitConversion(wants Wants, bytes int64) error {
	if !d.etcd("").Exists() || HasCopy(d.top) {
		return fmt.Errorf("data directory %s is %w: it has changed since it was found to hold a restored backup. Start again", d.top, ErrMixed)
	}
	if err := d.checkEtcdWALDir(wants.WALDir); err != nil {
		return err
	}
	// The log of a former member is in the way too.
	if place, _ := d.logIn(wants.WALDir); wants.WALDir != "" && exists(place) {
		return d.otherLog(wants.WALDir, place)
	}
	if free := freeSpace(d.top); free >= 0 && free+d.disposableBytes() < bytes {
		return fmt.Errorf("the disk of data directory %s %w to convert the restored backup: it has %d MB, and needs %d MB. Nothing was changed. "+
			"Make room; or delete the directory and use `rung snapshot restore`, which needs no room for etcd's files", d.top, ErrNoRoom, free/1e6, bytes/1e6)
	}
	return d.admitBesideEtcd(true)
}

// hasFormer reports whether the data at the top is that of a member that has run.
func (d *Dir) hasFormer() bool {
	if present(d.outer(stampName)) {
		file, _ := os.ReadFile(d.outer(stampName)) // a damaged member is what a restore is for
		r, _ := decodeRecord(file)
		return r.Etcd == noEtcd
	}
	name, _ := dataIn(d.top) // readRecord reports it
	return name != ""
}

// disposableBytes returns the size of what an interrupted conversion left.
func (d *Dir) disposableBytes() (total int64) {
	if d.hasFormer() {
		return 0
	}
	top := os.DirFS(d.top)
	files, _ := fs.Glob(top, generationPrefix+"*/*") // only a bad pattern is an error
	for _, file := range files {
		if info, err := fs.Stat(top, file); err == nil {
			total += info.Size()
		}
	}
	return total
}

// setFormerAside moves a former member's data into a data directory of its own, or finishes doing so.
func (d *Dir) setFormerAside() error {
	draft := d.outer(formerName + nextSuffix)
	if !d.hasFormer() && !present(draft) {
		return nil
	}
	entries, err := os.ReadDir(d.top)
	if err := errors.Join(err, os.MkdirAll(draft, dirMode)); err != nil {
		return err
	}
	for _, e := range entries {
		if path := d.outer(e.Name()); owned(e) && present(path) {
			if err := inOrder(func() error { return d.makeAbsolute(path) }, rename(path, filepath.Join(draft, e.Name()))); err != nil {
				return err
			}
			failpoint.Reach("setting-former-aside")
		}
	}
	member := filepath.Join(draft, memberName)
	return inOrder(
		func() error { return d.writeSynced(member, nil) },
		func() error { return d.giveToOwner([]string{draft, member}) },
		func() error { return d.syncDirs(draft, d.top) },
		rename(draft, etcddir.FreeName(d.outer(formerName))),
		d.sync,
	)
}
