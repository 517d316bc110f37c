package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
)

const (
	// progressName is a file that holds one record twice. It is written often, so it
	// is overwritten in place, which commits no file system journal and cannot make a
	// copy of the directory fail. The second half is written only while the first is
	// durable, so a crash can tear only one.
	progressName = "progress"
	progressHalf = 64 << 10
)

// Run names one start of a member, from when it first met another member. A copy
// of a directory can reach the same Number, but not with the same ID.
type Run struct {
	Number uint64 `json:"n"`
	ID     uint64 `json:"id"`
	// Last and Term are where its log stood when the process started.
	Last consensus.Index `json:"last"`
	Term consensus.Term  `json:"term"`
}

// Progress is how far a member is known to have come. All of it was durable in
// that member's directory, and no crash takes any of it back.
type Progress struct {
	// Runs are the latest, in order. They are never modified.
	Runs []Run          `json:"runs,omitempty"`
	Term consensus.Term `json:"term,omitempty"`
	// Applied is an index that its log reaches for good, because it is committed.
	Applied consensus.Index `json:"applied,omitempty"`
}

// progressRecord is in a file of its own, which the releases that do not know it
// leave alone. It is void once the directory has other IDs.
type progressRecord struct {
	ClusterID uint64                    `json:"cluster_id"`
	MemberID  consensus.ID              `json:"member_id"`
	Members   map[consensus.ID]Progress `json:"members"`
}

func (d *Dir) progressPath() string { return d.entry(progressName) }

// LoadProgress returns the stored progress of each member, this one included. It
// readies the file for [Dir.SaveProgress].
func (d *Dir) LoadProgress() (map[consensus.ID]Progress, error) {
	var stored progressRecord
	switch file, err := os.ReadFile(d.progressPath()); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	default:
		if stored, err = decodeProgress(file); err != nil {
			return nil, d.damaged("its file %q cannot be read (%v)", progressName, err)
		}
	}
	if stamp := d.Stamp(); stored.ClusterID != stamp.ClusterID || stored.MemberID != stamp.MemberID || stored.Members == nil {
		stored.Members = map[consensus.ID]Progress{}
	}
	return stored.Members, d.writeProgress(stored.Members, d.replaceProgress)
}

// SaveProgress durably replaces the stored progress.
func (d *Dir) SaveProgress(members map[consensus.ID]Progress) error {
	return d.writeProgress(members, func(content []byte) error { return d.overwriteProgress(content, host.File.Sync, 0, progressHalf) })
}

// NoteProgress is [Dir.SaveProgress] without a sync. It outlasts the process, but a
// loss of power may undo it.
func (d *Dir) NoteProgress(members map[consensus.ID]Progress) error {
	return d.writeProgress(members, func(content []byte) error {
		return d.overwriteProgress(content, func(host.File) error { return nil }, 0)
	})
}

// decodeProgress prefers the first half, which is written first.
func decodeProgress(file []byte) (r progressRecord, err error) {
	if len(file) != 2*progressHalf {
		return r, fmt.Errorf("it has %d bytes instead of %d", len(file), 2*progressHalf)
	}
	for _, half := range [][]byte{file[:progressHalf], file[progressHalf:]} {
		content, _, _ := bytes.Cut(half, []byte{0})
		if err = decodeChecked(content, &r); err == nil {
			break
		}
	}
	return r, err
}

func (d *Dir) writeProgress(members map[consensus.ID]Progress, write func(content []byte) error) error {
	stamp := d.Stamp()
	content, err := encodeChecked(progressRecord{ClusterID: stamp.ClusterID, MemberID: stamp.MemberID, Members: members})
	if err == nil && len(content) >= progressHalf {
		err = fmt.Errorf("that of %d members takes %d bytes, and the limit is %d", len(members), len(content), progressHalf)
	}
	if err == nil {
		d.writing.Lock()
		if err = d.failed; err == nil {
			err = write(append(content, 0))
		}
		d.writing.Unlock()
	}
	if err != nil {
		return fmt.Errorf("store the members' progress in %s: %w", d.progressPath(), err)
	}
	return nil
}

// replaceProgress makes a file of two sound halves, whatever a crash has left.
func (d *Dir) replaceProgress(content []byte) error {
	file := make([]byte, 2*progressHalf)
	copy(file, content)
	copy(file[progressHalf:], content)
	return d.replaceFile(progressName, file)
}

func (d *Dir) overwriteProgress(content []byte, settle func(host.File) error, offsets ...int64) error {
	f, err := host.OpenFile(d.files, d.progressPath(), os.O_WRONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	for _, offset := range offsets {
		if _, err = f.WriteAt(content, offset); err == nil {
			err = settle(f)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, f.Close())
}
