package datadir

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/rungkv/rung/modules/core/consensus"
)

// ID is a random name for one data directory.
type ID string

// History holds the directory ID of each founder that a member has heard of.
// Cluster and member IDs come from flags, so a cluster that is founded twice has
// the same ones both times. Its directory IDs differ. A History is never modified.
type History map[consensus.ID]ID

// ErrSuperseded means that the cluster knows this member by another directory.
var ErrSuperseded = errors.New("the cluster knows this member by another data directory")

// historyRecord is the content of the history file. It is not in the stamp,
// because a release drops the keys that it does not know when it writes that.
type historyRecord struct {
	// ClusterID makes the record void once the directory is in another cluster.
	ClusterID  uint64  `json:"cluster_id"`
	Founders   History `json:"founders"`
	Superseded bool    `json:"superseded,omitempty"`
	// ListedAs is the ID that the cluster has for a superseded member. A restore changes it.
	ListedAs consensus.ID `json:"listed_as,omitempty"`
}

// HasHistory reports whether a binary that keeps a history has served the directory.
func (d *Dir) HasHistory() bool { return exists(d.entry(historyName)) }

// LoadHistory returns the stored history. A member that has none, because it is
// a founder or comes from a release that kept none, names its own directory.
func (d *Dir) LoadHistory() (History, error) {
	switch stored, err := d.readHistory(); {
	case err != nil:
		return nil, err
	case len(stored.Founders) == 0:
		own := History{d.Stamp().MemberID: ID(rand.Text())}
		return own, d.SaveHistory(own)
	case stored.Superseded:
		return nil, d.Superseded()
	default:
		return stored.Founders, nil
	}
}

// CheckHistory returns the error that [Dir.LoadHistory] would, and writes nothing.
func (d *Dir) CheckHistory() error {
	stored, err := d.readHistory()
	if stored.Superseded {
		return d.Superseded()
	}
	return err
}

// readHistory returns an empty record if there is none, or a void one.
func (d *Dir) readHistory() (stored historyRecord, _ error) {
	file, err := os.ReadFile(d.entry(historyName))
	if errors.Is(err, fs.ErrNotExist) {
		return stored, nil
	} else if err != nil {
		return stored, err
	}
	if err := decodeChecked(file, &stored); err != nil {
		return historyRecord{}, d.damaged("its file %q cannot be read (%v)", historyName, err)
	}
	if stored.ClusterID != d.Stamp().ClusterID {
		return historyRecord{}, nil
	}
	return stored, nil
}

// SaveHistory replaces the stored history.
func (d *Dir) SaveHistory(h History) error { return d.writeHistory(historyRecord{Founders: h}) }

// MarkSuperseded makes [Dir.LoadHistory] refuse the directory from now on.
func (d *Dir) MarkSuperseded(h History, listedAs consensus.ID) error {
	return d.writeHistory(historyRecord{Founders: h, Superseded: true, ListedAs: listedAs})
}

// Superseded returns [ErrSuperseded], with the causes and the ways out.
func (d *Dir) Superseded() error {
	stored, _ := d.readHistory() // without it, the stamp has the best guess
	return fmt.Errorf("%[1]w: member %[2]s has lost its data, or %[3]s is an older copy or from another life of the cluster. "+
		"Point --data-dir at its present data, or replace it: `etcdctl member remove %[2]s`, delete %[3]s, `etcdctl member add`, and start it "+
		"with --initial-cluster-state=existing. To keep only this member's data: stop all members, and start it with --force-new-cluster",
		ErrSuperseded, cmp.Or(stored.ListedAs, d.Stamp().MemberID), d.top)
}

func (d *Dir) writeHistory(r historyRecord) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	if d.failed != nil {
		return d.failed
	}
	r.ClusterID = d.Stamp().ClusterID
	content, err := encodeChecked(r)
	if err != nil {
		return err
	}
	if err := d.replaceFile(historyName, content); err != nil {
		return fmt.Errorf("write the data directory's history: %w", err)
	}
	return nil
}
