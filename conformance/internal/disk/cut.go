package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing/fstest"
)

// Loss is one way in which a loss of power treats what was not synced.
type Loss struct {
	// Keep chooses among the unsynced sectors of each file. Nil leaves each file as it is.
	Keep Keep
	// KeepNames keeps each creation, rename and removal. A file system may store those
	// before the directory is synced, and before the content of the files.
	KeepNames bool
}

// Remains is what a loss of power would leave of the directory.
type Remains struct {
	Files fstest.MapFS
	// Changes has a line for each file that differs from the one that the program sees.
	Changes []string

	// written has the present content of the files, which is read once for all losses.
	written map[*node][]byte
}

// AtEachSync shows visit what each loss would leave if the power failed just before a sync,
// until AtEachSync(nil, nil). The program is not harmed, so one run serves for all its syncs.
//
// While visit runs, that sync has taken effect but has not returned, and no other sync
// proceeds. It is given the synced path within the directory, and must not call the disk.
func (d *Disk) AtEachSync(losses []Loss, visit func(synced string, remains []Remains)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.beforeSync = nil; visit == nil {
		return
	}
	d.beforeSync = func(file string) func() {
		synced, err := filepath.Rel(d.dir, file)
		remains, written := make([]Remains, len(losses)), map[*node][]byte{}
		for i, loss := range losses {
			remains[i] = Remains{Files: fstest.MapFS{}, written: written}
			root, errRoot := d.durable.lookup(d.dir)
			if err = errors.Join(err, errRoot); err == nil {
				err = remains[i].addFolder(&d.durable, root, ".", loss)
			}
		}
		if err != nil {
			d.failure = errors.Join(d.failure, err)
			return func() {}
		}
		return func() { visit(synced, remains) }
	}
}

func (r *Remains) addFolder(im *image, folder *node, at string, loss Loss) error {
	seen, err := im.list(linkTo(folder.file))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	kept := folder.entries
	if loss.KeepNames {
		kept = seen
	}
	for _, name := range slices.Sorted(maps.Keys(seen)) {
		if kept[name] == nil {
			r.Changes = append(r.Changes, path.Join(at, name)+" is gone: its directory was not synced after it got this name")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		n, at := kept[name], path.Join(at, name)
		if n.target != "" {
			r.Files[at] = &fstest.MapFile{Mode: os.ModeSymlink, Data: []byte(n.target)}
			continue
		}
		if seen[name] != n {
			r.Changes = append(r.Changes, at+" is an earlier file again: its directory was not synced after it was replaced or removed")
		}
		r.Files[at] = &fstest.MapFile{Mode: n.mode}
		if n.mode.IsDir() {
			err = r.addFolder(im, n, at, loss)
		} else {
			err = r.addContent(n, at, loss.Keep)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Remains) addContent(file *node, at string, keep Keep) (err error) {
	if _, known := r.written[file]; !known {
		r.written[file], err = file.read(nil)
	}
	written := r.written[file]
	if r.Files[at].Data = written; keep == nil || bytes.Equal(written, file.content) {
		return err
	}
	content, lost := survivors(slices.Clone(file.content), written, keep)
	if r.Files[at].Data = content; lost > 0 || len(content) != len(written) {
		r.Changes = append(r.Changes, fmt.Sprintf("%s has lost %d unsynced sectors, and has %d bytes where it had %d", at, lost, len(content), len(written)))
	}
	return err
}
