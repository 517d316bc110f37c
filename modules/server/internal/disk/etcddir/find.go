package etcddir

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/version"
)

const (
	memberName = "member"
	snapName   = "snap"
	walName    = "wal"

	dirMode  = 0o700
	fileMode = 0o600
)

// The reasons for which [Dir.Find] refuses etcd's data.
var (
	ErrInUse   = errors.New("in use by a running etcd")
	ErrNoWAL   = errors.New("has no WAL")
	ErrDamaged = errors.New("damaged")
	ErrSeries  = errors.New("cannot be replaced in place")
)

// Dir is a data directory that may be etcd's.
type Dir struct {
	// Files may be nil, for the machine's own.
	Files host.Files
	// Path is --data-dir. WALDir is --wal-dir, and may be empty.
	Path, WALDir string
}

// Data describes what etcd has in a directory.
type Data struct {
	// Series is the etcd that runs on it: 3.5.0, 3.6.0 or 3.7.0.
	Series version.Version
	// Undecided says that the member has yet to learn its cluster's version. Series is then
	// the oldest that can run on it, and a later one can too.
	Undecided bool
	ClusterID uint64
	MemberID  consensus.ID
	// Bytes is the size of its database.
	Bytes int64
	// Restored says that etcdutl has made it, and that etcd has not run on it.
	Restored bool
	// Founders are the members that etcdutl was given. Only restored data has them.
	Founders []Founder
}

// Founder is a member of a restored cluster, in etcd's JSON.
type Founder struct {
	ID       consensus.ID `json:"id"`
	Name     string       `json:"name"`
	PeerURLs []string     `json:"peerURLs"`
}

func (d Dir) inMember(elem ...string) string {
	return filepath.Join(d.Path, memberName, filepath.Join(elem...))
}

// DatabasePath returns where etcd keeps its database.
func (d Dir) DatabasePath() string { return d.inMember(snapName, "db") }

func (d Dir) walPath() string { return cmp.Or(d.WALDir, d.inMember(walName)) }

// Exists reports whether "member" is etcd's, whole or not. In Rung's, "snap" is a plain file.
func (d Dir) Exists() bool {
	if info, err := os.Stat(d.inMember(snapName)); err == nil {
		return info.IsDir()
	}
	_, err := os.Stat(d.inMember(walName))
	return err == nil
}

// Find describes etcd's data, if the directory has any, and changes nothing. It reads a few
// pages of the database, and the end of the WAL. With an error, found is true; with
// [ErrInUse], data describes the running etcd, but may lack the series.
func (d Dir) Find() (data Data, found bool, err error) {
	if !d.Exists() {
		return Data{}, false, nil
	}
	switch err = d.read(&data); {
	case errors.Is(err, ErrInUse):
		err = fmt.Errorf("data directory %s is %w: stop that process, or choose another --data-dir", d.Path, err)
	case errors.Is(err, ErrDamaged):
		err = fmt.Errorf("etcd's data in %s is %w. Nothing was changed. Remove this member from etcd's cluster and add it again "+
			"with an empty directory, or restore a backup", d.Path, err)
	case errors.Is(err, ErrNoWAL), errors.Is(err, ErrSeries):
		err = fmt.Errorf("data directory %s was written by etcd, and %w", d.Path, err)
	case err != nil:
		err = fmt.Errorf("read etcd's data in %s: %w", d.Path, err)
	}
	return data, true, err
}

func (d Dir) read(data *Data) error {
	log, err := d.listWAL()
	if err != nil {
		return err
	}
	if data.ClusterID, data.MemberID, err = log.identity(); err != nil {
		return err
	}
	db, err := d.readDatabases()
	if data.Bytes = db.bytes; err != nil {
		return err
	}
	if data.Founders, err = log.restoredFounders(data.MemberID); err != nil {
		return err
	}
	// etcdutl writes one entry for each founder, and marks them as applied. Any other database is not from this restore.
	data.Restored = len(data.Founders) > 0 && db.applied == uint64(len(data.Founders)) && !db.locked
	pending, err := log.clusterVersionAfter(db.applied)
	if err != nil {
		return err
	}
	data.Series, data.Undecided, err = series(db, pending, data.Restored)
	if err == nil && db.locked {
		return ErrInUse
	}
	return err
}
