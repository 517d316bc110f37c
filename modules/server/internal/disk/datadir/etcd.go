package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/core/consensus"
)

// etcd founds a cluster with no keys wherever it can make the directory member/snap. So
// one of those two names is a plain file, which makes it exit.
const (
	memberName     = "member"
	nextMemberName = "member.next"
	snapName       = "snap"
)

const (
	backToEtcd = `This file makes etcd exit, where it would otherwise serve an empty cluster.
To go back to etcd, take a backup and restore it into a new directory with "etcdutl snapshot restore".
`
	snapNotice   = "This directory holds the data of a Rung member. " + backToEtcd
	memberNotice = "This is a Rung data directory, and the data is beside this file. " + backToEtcd
	// memberLine ends memberNotice. It shows when a script has put back the file of another
	// member or start.
	memberLine = "member %x, start %d\n"
)

// writeMemberFile makes "member" the plain file for a stamp.
func (d *Dir) writeMemberFile(r record) error {
	path, next := d.outer(memberName), d.outer(nextMemberName)
	content := fmt.Appendf([]byte(memberNotice), memberLine, uint64(r.MemberID), r.Boots)
	if found, _ := os.ReadFile(path); bytes.Equal(found, content) {
		return nil
	}
	return inOrder(remove(next), func() error { return d.writeSynced(next, content) }, d.replaceMember)
}

// replaceMember puts "member.next" in the place of a "member" that holds no data.
func (d *Dir) replaceMember() error {
	path, next := d.outer(memberName), d.outer(nextMemberName)
	entries, _ := os.ReadDir(path) // it may be a file
	for _, e := range entries {
		if name := e.Name(); present(d.inner(name)) && name != memberName && (name != snapName || e.IsDir()) {
			return fmt.Errorf("data directory %s is %w: %s has appeared while it was in use", d.top, ErrMixed, d.inner(name))
		}
	}
	return inOrder(d.keepOwner, func() error { return displace(next, path) }, d.sync, remove(next))
}

// checkMemberFile refuses data at the top of the directory if "member" has been moved away
// or replaced. Whoever did that meant to be rid of the data, or to start on other data.
func (d *Dir) checkMemberFile() error {
	r, path := d.current(), d.outer(memberName)
	content, err := os.ReadFile(path)
	var of consensus.ID
	var boots uint64
	_, unnamed := fmt.Sscanf(string(bytes.TrimPrefix(content, []byte(memberNotice))), memberLine, &of, &boots)

	var what string
	switch {
	case isEmptyFolder(path) && !r.MemberFile:
		return nil // an earlier release runs beside a directory that was made for etcd
	case errors.Is(err, os.ErrNotExist) && !present(path):
		if !r.MemberFile && !exists(d.outer(historyName)) {
			return nil // the first release writes neither
		}
		what = "has been moved away or deleted"
	case !isFile(path):
		what = "has been replaced by a directory or a link"
	case err != nil:
		return fmt.Errorf("read data directory: %w", err)
	case len(content) == 0, unnamed != nil && !r.MemberFile:
		return nil
	case unnamed != nil, of != r.MemberID:
		what = "has been replaced by that of another data directory"
	case boots < r.Boots && r.MemberFile:
		what = "has been replaced by an older copy"
	default:
		return nil
	}
	return fmt.Errorf("data directory %[1]s is %[2]w: %[3]s %[4]s, but at storage version %[5]s that is a plain file, and the data of member %[6]s is beside it. "+
		"Nothing was changed. To be rid of that data or replace it, move the whole directory; to keep serving it, make %[3]s an empty file",
		d.top, ErrMixed, path, what, r.Storage, r.MemberID)
}

func isEmptyFolder(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0 && isOwnFolder(path)
}
