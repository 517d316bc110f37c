package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
)

var besideEtcd = Wants{Range: anyRelease.Range, BesideEtcd: true}

// copied returns an open directory that has a copy beside etcd's data.
func copied(t *testing.T, storage version.Version) *Dir {
	t.Helper()
	d, err := Open(etcddirtest.New(t, "3.7", etcddirtest.Ran), besideEtcd)
	check(t, err)
	t.Cleanup(func() { _ = d.Close() })
	use(t, d, 7, v36)
	_, err = d.etcd("").Private()
	check(t, errors.Join(err, d.SetStorageVersion(storage)))
	return d
}

// crashImages returns copies of root as it is at each failpoint and each exchange of names during work.
func crashImages(t *testing.T, root string, work func()) (images []string) {
	t.Helper()
	keep := func() {
		images = append(images, t.TempDir())
		check(t, os.CopyFS(images[len(images)-1], os.DirFS(root)))
	}
	real := exchange
	exchange = func(a, b string) error {
		keep()
		defer keep()
		return real(a, b)
	}
	failpoint.OnReach(func(failpoint.Name) { keep() })
	defer func() { exchange = real; failpoint.OnReach(nil) }()
	work()
	return images
}

func names(t *testing.T, path string) string {
	t.Helper()
	entries, err := os.ReadDir(path)
	check(t, err)
	var list []string
	for _, e := range entries {
		list = append(list, e.Name())
	}
	return strings.Join(list, " ")
}

func TestACopyLeavesEtcdsDataAlone(t *testing.T) {
	d := copied(t, inside)
	path, walDir := d.Path(), t.TempDir()
	moved, err := d.MoveLog(walDir)
	check(t, errors.Join(err, d.Close()))
	d, err = Open(path, besideEtcd)
	check(t, err)
	if moved || !HasCopy(path) || d.StorageVersion() != inside || !isFile(d.outer(stampName)) || DiscardCopy(nil, path) == nil {
		t.Fatalf("the log moved: %t; the directory holds %s", moved, names(t, path))
	}
	check(t, errors.Join(d.Close(), CheckParent(path)))

	images := crashImages(t, path, func() { check(t, DiscardCopy(nil, path)) })
	for _, image := range append(images, path) {
		d, err := Open(image, besideEtcd)
		check(t, err)
		if !d.Empty() || HasCopy(image) || d.HasHistory() {
			t.Errorf("the copy is left in %s", names(t, image))
		}
		check(t, errors.Join(d.Close(), DiscardCopy(nil, image)))
		if _, _, err := d.etcd("").Find(); err != nil || names(t, image) != "etcd-child member" || names(t, d.inner("")) != "snap wal" {
			t.Errorf("etcd is left with %s: %v", names(t, image), err)
		}
	}
}

func TestACopyIsNeverTakenForAMembersData(t *testing.T) {
	d := copied(t, v36)
	check(t, d.Close())
	file, err := os.ReadFile(d.outer(stampName))
	var released Stamp
	check(t, errors.Join(err, json.Unmarshal([]byte(strings.Split(string(file), "\n")[0]), &released)))
	if stamp, err := ReadStamp(d.Path()); released.Storage != inside || stamp.Storage != v36 {
		t.Errorf("a released build reads %s, and this one %s, %v", released.Storage, stamp.Storage, err)
	}

	refused := func(path string, wants Wants, want error) {
		t.Helper()
		before := contents(t, path)
		_, errOpen := Open(path, wants)
		_, errPreview := Preview(path, wants)
		if !errors.Is(errOpen, want) || !errors.Is(errPreview, want) || !maps.Equal(before, contents(t, path)) {
			t.Errorf("got %v and %v, want %v and no change", errOpen, errPreview, want)
		}
	}
	refused(d.Path(), anyRelease, ErrEtcd)

	flat := stopped(t, 7, v37)
	refused(flat, besideEtcd, ErrMixed)
	check(t, errors.Join(os.Remove(filepath.Join(flat, memberName)), os.Rename(d.outer(memberName), filepath.Join(flat, memberName))))
	refused(flat, besideEtcd, ErrMixed)
	refused(d.Path(), anyRelease, ErrMixed)
	for _, path := range []string{flat, d.Path(), stopped(t, 7, inside)} {
		if DiscardCopy(nil, path) == nil {
			t.Errorf("%s was discarded", names(t, path))
		}
	}
}

func TestSettingEtcdAsideSurvivesAKillAtEachStep(t *testing.T) {
	for _, tc := range []struct {
		storage         version.Version
		ownWAL, renames bool
	}{{inside, true, false}, {inside, false, true}, {v37, false, false}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			if tc.renames {
				replaceExchange(t, func(_, _ string) error { return errors.ErrUnsupported })
			}
			d := copied(t, tc.storage)
			root, rows := filepath.Dir(d.Path()), filepath.Join(d.Live().Path(), "rows")
			etcdIn := func(root string) etcddir.Dir {
				if tc.ownWAL {
					return etcddir.Dir{Path: filepath.Join(root, "data"), WALDir: filepath.Join(root, "wal")}
				}
				return etcddir.Dir{Path: filepath.Join(root, "data")}
			}
			if tc.ownWAL {
				check(t, os.WriteFile(filepath.Join(etcddirtest.MoveWAL(t, d.Path()), "0.tmp"), nil, 0o600))
			}
			images := crashImages(t, root, func() { check(t, d.SetEtcdAside(etcdIn(root).WALDir)) })
			if !exists(rows) || d.BesideEtcd() || len(images) < 6 {
				t.Fatalf("after %d steps the directory holds %s", len(images), names(t, d.Path()))
			}
			check(t, d.Close())
			for _, image := range append(images, root) {
				restartAfterSettingAside(t, etcdIn(image))
			}
		})
	}
}

// restartAfterSettingAside does what a server does, and checks that the work is then finished.
func restartAfterSettingAside(t *testing.T, etcd etcddir.Dir) {
	t.Helper()
	if !isFile(filepath.Join(etcd.Path, "proxy")) && !isFile(filepath.Join(etcd.Path, memberName)) && !isFile(filepath.Join(etcd.Path, memberName, snapName)) {
		t.Fatalf("etcd would start on %s", names(t, etcd.Path))
	}
	_, found, err := etcd.Find()
	check(t, err)
	d, err := Open(etcd.Path, Wants{Range: anyRelease.Range, WALDir: etcd.WALDir, BesideEtcd: found})
	check(t, err)
	if found {
		check(t, d.SetEtcdAside(etcd.WALDir))
	}
	_, err = d.MoveLog(etcd.WALDir)
	check(t, err)

	// etcd's files are whole, and without them the directory is like any other.
	former := etcddir.Dir{Path: t.TempDir()}
	check(t, os.Rename(d.outer("etcd-member"), filepath.Join(former.Path, memberName)))
	if etcd.WALDir != "" {
		if former.WALDir = filepath.Join(etcd.WALDir, "etcd-wal"); names(t, etcd.WALDir) != "etcd-wal log" || !exists(former.WALDir, "0.tmp") {
			t.Errorf("--wal-dir holds %s", names(t, etcd.WALDir))
		}
	}
	if _, found, err := former.Find(); !found || err != nil || HasCopy(d.Path()) || exists(d.outer("proxy")) || etcd.HasPrivate() {
		t.Fatalf("etcd's data: %t, %v; the directory holds %s", found, err, names(t, d.Path()))
	}
	for _, v := range []version.Version{d.StorageVersion(), v37, inside} {
		check(t, d.SetStorageVersion(v))
		expectWhole(t, d, 7)
	}
	check(t, d.Close())
}

func TestARestoreAcceptsWhatWasSetAside(t *testing.T) {
	d := copied(t, inside)
	check(t, errors.Join(d.SetEtcdAside(""), d.Close(), os.RemoveAll(d.outer(memberName)), CheckParent(d.Path())))
	d, err := OpenNew(nil, d.Path())
	check(t, err)
	check(t, d.Close())
}

func TestOnlyADirectoryWithRoomForACopyIsReplacedInPlace(t *testing.T) {
	for name, c := range map[string]struct {
		has, walDir, says string
	}{
		"etcd's alone":                  {"wal", "wal", ""},
		"a member's own data":           {stampName, "", "the data of a Rung member"},
		"a folder of the operator's":    {logName, "", "Rung needs the name"},
		"a WAL that has yet to be made": {"other", "log/wal", "--wal-dir is in"},
		"a replacement that has begun":  {etcddir.PrivateName, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			check(t, errors.Join(os.MkdirAll(filepath.Join(path, memberName, snapName), dirMode), os.Mkdir(filepath.Join(path, c.has), dirMode)))
			if c.walDir != "" {
				c.walDir = filepath.Join(path, c.walDir)
			}
			if err := CheckRoomForCopy(path, c.walDir); (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v, want %q", err, c.says)
			}
		})
	}
}

func TestADamagedStampIsNoCopyUnlessRungHasRunEtcd(t *testing.T) {
	path := t.TempDir()
	check(t, errors.Join(os.MkdirAll(filepath.Join(path, memberName, snapName), dirMode), os.WriteFile(filepath.Join(path, stampName), []byte("damaged"), 0o600)))
	before := HasCopy(path)
	check(t, os.Mkdir(filepath.Join(path, etcddir.PrivateName), dirMode))
	if before || !HasCopy(path) {
		t.Errorf("it is a copy: %t, and then %t", before, HasCopy(path))
	}
}
