package disk

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// sectorSize is the unit that a disk writes whole or not at all.
const sectorSize = 512

// image is the durable state of every file that has been seen.
type image struct {
	byInode map[uint64]*node
	// folders are in the order in which they were seen, which inodes do not decide.
	folders []*node
	// written is a buffer for what a file holds now.
	written []byte
}

// node is a file or a directory as of its last sync. It is empty before one.
type node struct {
	// file stays open, so that the inode's number is not used again.
	file    *os.File
	inode   uint64
	mode    fs.FileMode
	content []byte
	entries map[string]*node
	// target is set for a symbolic link, which has no file.
	target string
}

func (im *image) lookup(path string) (*node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if known, found := im.byInode[inode(info)]; found {
		return known, file.Close()
	}
	n := &node{file: file, inode: inode(info), mode: info.Mode()}
	if im.byInode[inode(info)] = n; info.IsDir() {
		im.folders = append(im.folders, n)
	}
	return n, nil
}

func inode(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// linkTo returns a path of an open file that a rename does not change.
func linkTo(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// record is a sync of one file or directory.
func (im *image) record(path string) error {
	n, err := im.lookup(path)
	if err != nil {
		return err
	}
	return im.recordNode(n)
}

func (im *image) recordNode(n *node) (err error) {
	if !n.mode.IsDir() {
		n.content, err = n.read(n.content)
		return err
	}
	entries, err := im.list(linkTo(n.file))
	if err != nil {
		return err
	}
	// A journal never splits a rename, so the other directory of one is synced too.
	left := n.movedAway(entries)
	for _, other := range im.folders {
		arrived := share(other.entries, entries)
		if other == n || len(left) == 0 && !arrived {
			continue
		}
		if now, deleted := im.list(linkTo(other.file)); deleted == nil && (arrived || share(left, now)) {
			other.entries = now
		}
	}
	n.entries = entries
	return nil
}

// movedAway returns the durable entries of a directory that it has no longer, and that still exist.
func (n *node) movedAway(now map[string]*node) map[string]*node {
	left := map[string]*node{}
	for name, entry := range n.entries {
		if entry.file == nil || holds(now, entry) {
			continue
		}
		if info, err := entry.file.Stat(); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 0 {
			left[name] = entry
		}
	}
	return left
}

func share(a, b map[string]*node) bool {
	for _, n := range a {
		if holds(b, n) {
			return true
		}
	}
	return false
}

func holds(entries map[string]*node, n *node) bool {
	for _, entry := range entries {
		if entry == n {
			return true
		}
	}
	return false
}

func (im *image) list(dir string) (map[string]*node, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Close() }() // it was only read
	for {
		listed, err := folder.ReadDir(0)
		if _, errSeek := folder.Seek(0, io.SeekStart); err != nil || errSeek != nil {
			return nil, errors.Join(err, errSeek)
		}
		// An entry that has gone meanwhile may have been renamed: list again.
		if entries, err := im.lookupAll(folder, listed); !errors.Is(err, fs.ErrNotExist) {
			return entries, err
		}
	}
}

func (im *image) lookupAll(folder *os.File, listed []fs.DirEntry) (_ map[string]*node, err error) {
	entries := make(map[string]*node, len(listed))
	for _, entry := range listed {
		var stat unix.Stat_t
		if unix.Fstatat(int(folder.Fd()), entry.Name(), &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && im.byInode[stat.Ino] != nil {
			entries[entry.Name()] = im.byInode[stat.Ino]
			continue
		}
		path, n := filepath.Join(folder.Name(), entry.Name()), new(node)
		if entry.Type() == fs.ModeSymlink {
			n.target, err = os.Readlink(path)
		} else {
			n, err = im.lookup(path)
		}
		if err != nil {
			return nil, err
		}
		entries[entry.Name()] = n
	}
	return entries, nil
}

// read returns the file's present content, reusing buf.
func (n *node) read(buf []byte) ([]byte, error) {
	info, err := n.file.Stat()
	if err != nil {
		return buf, err
	}
	buf = slices.Grow(buf[:0], int(info.Size()))[:info.Size()]
	count, err := n.file.ReadAt(buf, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buf[:count], err
}

func (im *image) clear() {
	for _, n := range im.byInode {
		_ = n.file.Close() // it was only read
		n.file = nil
	}
	clear(im.byInode)
	im.folders = nil
}

// reset makes the image equal to what dir holds now.
func (im *image) reset(dir string) error {
	// Memory is used again, because the simulator collects none.
	buffers := map[uint64][]byte{}
	for inode, n := range im.byInode {
		buffers[inode] = n.content
	}
	im.clear()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		n, err := im.lookup(path)
		if err != nil {
			return err
		}
		n.content = buffers[n.inode]
		return im.recordNode(n)
	})
}

// restore replaces dir with its image, and counts the sectors lost.
func (im *image) restore(dir string, keep Keep) (lost int, err error) {
	root, err := im.lookup(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	former := dir + ".former"
	if err == nil {
		err = os.Rename(dir, former)
	}
	if err != nil {
		return 0, err
	}
	lost, err = im.write(root, dir, former, keep)
	return lost, errors.Join(err, os.RemoveAll(former))
}

// isAt reports whether path names the node's file.
func (n *node) isAt(path string) bool {
	own, errOwn := n.file.Stat()
	found, errFound := os.Lstat(path)
	return errOwn == nil && errFound == nil && os.SameFile(own, found)
}

// write puts a node's durable state at path. A file that has lost nothing is moved from
// former, as a member would take a new one for a sign that its directory was copied.
func (im *image) write(n *node, path, former string, keep Keep) (lost int, err error) {
	if n.target != "" {
		return 0, os.Symlink(n.target, path)
	}
	if !n.mode.IsDir() {
		if im.written, err = n.read(im.written); err != nil {
			return 0, err
		}
		n.content, lost = survivors(n.content, im.written, keep)
		if n.isAt(former) && bytes.Equal(n.content, im.written) {
			return lost, os.Rename(former, path)
		}
		return lost, os.WriteFile(path, n.content, n.mode.Perm())
	}
	if err := os.Mkdir(path, n.mode.Perm()); err != nil {
		return 0, err
	}
	for name, entry := range n.entries {
		count, err := im.write(entry, filepath.Join(path, name), filepath.Join(former, name), keep)
		if lost += count; err != nil {
			return lost, err
		}
	}
	return lost, nil
}

// Keep chooses which of a file's unsynced sectors outlive a loss of power.
type Keep func(unsynced []int) []int

// KeepNone keeps what POSIX promises.
func KeepNone([]int) []int { return nil }

// KeepSome gives each sector an even chance.
func KeepSome(random *rand.Rand) Keep {
	return func(unsynced []int) []int {
		return slices.DeleteFunc(unsynced, func(int) bool { return random.IntN(2) != 0 })
	}
}

// KeepStart keeps the sectors up to some point.
func KeepStart(random *rand.Rand) Keep {
	return func(unsynced []int) []int { return unsynced[:random.IntN(len(unsynced)+1)] }
}

// KeepAllButOne leaves a hole, so that whole writes follow a damaged one.
func KeepAllButOne(random *rand.Rand) Keep {
	return func(unsynced []int) []int {
		if len(unsynced) == 0 {
			return nil
		}
		hole := random.IntN(len(unsynced))
		return slices.Delete(unsynced, hole, hole+1)
	}
}

// survivors returns what a file holds after a loss of power, in the memory of synced.
func survivors(synced, written []byte, keep Keep) (content []byte, lost int) {
	var unsynced []int
	for at := 0; at < len(written); at += sectorSize {
		if end := min(at+sectorSize, len(written)); end > len(synced) || !bytes.Equal(synced[at:end], written[at:end]) {
			unsynced = append(unsynced, at)
		}
	}
	content, lost = synced, len(unsynced)
	for _, at := range keep(unsynced) {
		end := min(at+sectorSize, len(written))
		content = append(content, make([]byte, max(0, end-len(content)))...)
		copy(content[at:], written[at:end])
		lost--
	}
	return content, lost
}
