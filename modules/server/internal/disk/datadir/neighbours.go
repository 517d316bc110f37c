package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
)

// Without --data-dir, a member's name and one of these give its directory.
const (
	rungSuffix = ".rung"
	etcdSuffix = ".etcd"
)

// ErrElsewhere means that the operator may have meant the data in another directory.
var ErrElsewhere = errors.New("holds a member's data")

// HoldsData reports whether path is a data directory of any release of Rung, or of etcd.
func HoldsData(path string) bool {
	d := Dir{top: path}
	return exists(d.inner(snapName)) || exists(d.inner(stampName)) || isFile(d.outer(stampName)) && exists(d.outer(logName))
}

// CheckDefault refuses the default directory, path, if the same command line gives etcd one with data.
func CheckDefault(path string) error {
	etcds := strings.TrimSuffix(path, rungSuffix) + etcdSuffix
	if !HoldsData(etcds) {
		return nil
	}
	if _, err := ReadStamp(etcds); errors.Is(err, ErrEtcd) && !HoldsData(path) {
		return fmt.Errorf("%w. To start on that data give --data-dir=%s, and to start without it --data-dir=%s", err, etcds, path)
	}
	return fmt.Errorf("%s %w, and without --data-dir this member would use %s: name the one that you mean", etcds, ErrElsewhere, path)
}

// KeepEtcdOutOfDefault puts a plain file where etcd, with the command line that gave Rung the
// default directory path, would found an empty cluster. Where it cannot, nor can etcd.
func (d *Dir) KeepEtcdOutOfDefault() {
	path := d.top
	etcds := strings.TrimSuffix(path, rungSuffix) + etcdSuffix
	if !present(etcds) {
		_ = d.writeSynced(etcds, []byte("This member's data is in "+filepath.Base(path)+". "+backToEtcd))
	}
}

// CheckRenamed refuses to found a cluster in the default directory, path, beside that of a
// member that is not one of the founders.
func CheckRenamed(path string, founders []string) error {
	entries, _ := os.ReadDir(filepath.Dir(path)) // what cannot be listed shows no mistake
	for _, e := range entries {
		suffix, other := filepath.Ext(e.Name()), filepath.Join(filepath.Dir(path), e.Name())
		if (suffix == rungSuffix || suffix == etcdSuffix) && !slices.Contains(founders, strings.TrimSuffix(e.Name(), suffix)) && HoldsData(other) {
			return fmt.Errorf("%[1]s %[2]w, and this member would found an empty cluster beside it. If --name has changed, give --data-dir=%[1]s; "+
				"for a new cluster, give --data-dir=%[3]s", other, ErrElsewhere, path)
		}
	}
	return nil
}

// CheckParent refuses to found a cluster in a directory that holds a data directory. A
// "member" that was renamed is not one.
func CheckParent(path string) error {
	entries, _ := os.ReadDir(path) // what cannot be listed shows no mistake
	for _, e := range entries {
		if child := filepath.Join(path, e.Name()); HoldsData(child) && !exists(child, snapName) && e.Name() != etcddir.PrivateName {
			return fmt.Errorf("%[1]s %[2]w, and this member would found an empty cluster around it. Give --data-dir=%[1]s; "+
				"for a new cluster, move it out of %[3]s", child, ErrElsewhere, path)
		}
	}
	return nil
}
