package etcdchild

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
)

func TestTheInstalledEtcdIsFoundFromTheRealProgram(t *testing.T) {
	self, err := os.Executable()
	check(t, err)
	root, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	rung, link := filepath.Join(root, "prefix/bin/rung"), filepath.Join(root, "link")
	check(t, errors.Join(os.MkdirAll(filepath.Dir(rung), 0o700), os.WriteFile(rung, nil, 0o700), os.Symlink(rung, link)))
	search := Search{Series: version.MustParse("3.6"), Rung: link, Environ: fakeEnviron("etcd Version: 3.6.17")}

	places := []string{root + "/prefix/bin/etcd/3.6/etcd", root + "/prefix/lib/rung/etcd/3.6/etcd", root + "/etcd/3.6/etcd"}
	_, err = search.Find()
	expectError(t, err, append(places, "--etcd-binary")...)
	if !errors.Is(err, ErrNoBinary) {
		t.Errorf("%v is not ErrNoBinary", err)
	}
	for _, place := range places { // each is preferred to the one before
		check(t, errors.Join(os.MkdirAll(filepath.Dir(place), 0o700), os.Symlink(self, place)))
		if got, err := search.Find(); err != nil || got != (Binary{place, "3.6.17"}) {
			t.Errorf("got %v and %v, want %s", got, err, place)
		}
	}

	search.Environ = fakeEnviron("etcd Version: 3.7.4")
	_, err = search.Find()
	expectError(t, err, "is etcd 3.7.4, but the data directory is of etcd 3.6")
	search.Named = self
	_, err = search.Find()
	check(t, err)
}

func TestUnfitBinariesAreRefused(t *testing.T) {
	self, err := os.Executable()
	check(t, err)
	plain := filepath.Join(t.TempDir(), "etcd")
	check(t, os.WriteFile(plain, nil, 0o600))
	for _, c := range []struct{ path, series, prints, want string }{
		{plain + ".gone", "3.6", "", "does not exist"},
		{plain, "3.6", "", "may execute"},
		{filepath.Dir(plain), "3.6", "", "may execute"},
		{self, "3.7", "rung Version: 3.7.200\netcd Version: 3.7.200", "is Rung"},
		{self, "3.6", "etcdctl version: 3.6.17", "is not etcd"},
		{self, "3.6", "etcd Version: 3.5.36", "is etcd 3.5.36"},
		{self, "3.5", "etcd Version: 3.7.0-rc.1", "is etcd 3.7.0-rc.1"},
	} {
		_, err := Search{Series: version.MustParse(c.series), Named: c.path, Environ: fakeEnviron(c.prints)}.Find()
		expectError(t, err, c.path, c.want, "--etcd-binary")
		if missing := c.want == "does not exist"; errors.Is(err, ErrNoBinary) != missing {
			t.Errorf("%v: ErrNoBinary should be %t", err, missing)
		}
	}
}
