package raftlog

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

const (
	segmentSuffix = ".seg"
	// draftName is a segment until its header is durable.
	draftName = "segment.new"

	// defaultSegmentSize is the size past which a segment takes no more groups.
	defaultSegmentSize = 16 << 20

	// Zeros are written ahead in steps as large as the file, within these
	// limits, so that a small log stays small.
	minZeroStep = 64 << 10
	maxZeroStep = 1 << 20

	// bulkGroup is the size from which writing a group's space twice costs
	// more than the journal commit that it saves.
	bulkGroup = 128 << 10
)

var zeros [minZeroStep]byte

func segmentPath(dir string, seq sequence) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", uint64(seq), segmentSuffix))
}

// listSegments returns the segments in dir, oldest first.
func listSegments(files *copying.Watcher, dir string) ([]sequence, error) {
	entries, err := files.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var found []sequence
	for _, e := range entries {
		digits, ok := strings.CutSuffix(e.Name(), segmentSuffix)
		if n, err := strconv.ParseUint(digits, 16, 64); ok && len(digits) == 16 && err == nil {
			found = append(found, sequence(n))
		}
	}
	return found, nil
}

// removeSegments deletes the segments before floor.
func removeSegments(files *copying.Watcher, dir string, floor sequence) error {
	found, err := listSegments(files, dir)
	if err != nil {
		return err
	}
	for _, seq := range found {
		if seq >= floor {
			break
		}
		if err := files.Remove(segmentPath(dir, seq)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// segment is the file that takes new groups.
type segment struct {
	header
	file host.File
	end  int64 // where the groups end
	size int64 // where the zeros after them end
}

// createSegment durably adds an empty segment.
func (l *Log) createSegment(seq sequence, previous int64) (*segment, error) {
	files, dir := l.opts.Files, l.dir
	h := header{sequence: seq, previous: previous, salt: salt(rand.Uint32())}
	draft := filepath.Join(dir, draftName)
	if err := host.WriteFile(files, draft, h.encode(), 0o600); err != nil {
		return nil, err
	}
	if err := os.Rename(draft, segmentPath(dir, seq)); err != nil {
		return nil, err
	}
	_ = host.CreateEmpty(files, draft, 0o600) // only for a copy, which may have listed that name
	if err := l.files.SyncDir(dir); err != nil {
		return nil, err
	}
	f, err := host.OpenFile(files, segmentPath(dir, seq), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &segment{header: h, file: f, end: headerSize, size: headerSize}, nil
}

// resumeSegment opens the last segment for writing. It cuts off whatever
// follows the groups, and syncs those: a killed process may have left them in
// the page cache only.
func resumeSegment(files host.Files, dir string, h header, end int64) (*segment, error) {
	f, err := host.OpenFile(files, segmentPath(dir, h.sequence), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(f.Truncate(end), f.Sync(), host.SyncDirs(files, dir)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &segment{header: h, file: f, end: end, size: end}, nil
}

// resealSegment seals a full segment whose successor has no group yet. A seal
// that it already has may be in the page cache only, so it is written again.
func resealSegment(files host.Files, dir string, h header, end int64) error {
	f, err := host.OpenFile(files, segmentPath(dir, h.sequence), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	full := segment{header: h, file: f, end: end}
	return full.seal()
}

// seal durably records that the next segment exists, and closes this one.
func (s *segment) seal() error {
	_, err := s.file.WriteAt(encodeSeal(s.salt, s.end), s.end)
	if err == nil {
		err = s.file.SyncData()
	}
	return errors.Join(err, s.file.Close())
}

// write durably adds an encoded group.
func (s *segment) write(encoded []byte) error {
	if _, err := s.file.WriteAt(encoded, s.end); err != nil {
		return err
	}
	s.end += int64(len(encoded))
	if s.end > s.size {
		s.size = s.end
		if len(encoded) < bulkGroup {
			if err := s.zeroAhead(); err != nil {
				return err
			}
		}
	}
	return s.file.SyncData()
}

func (s *segment) zeroAhead() error {
	for goal := s.size + min(s.size, maxZeroStep); s.size < goal; s.size += minZeroStep {
		if _, err := s.file.WriteAt(zeros[:], s.size); err != nil {
			return err
		}
	}
	return nil
}
