package objectstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/core/host"
)

const (
	// temporaryFolder holds each object until it is whole and synced.
	temporaryFolder = ".tmp"
	// abandonedAfter is the age at which a temporary file counts as left by a crash.
	abandonedAfter = time.Hour
	// maxFileCalls bounds the goroutines that a hung file system can hold.
	maxFileCalls = 16
	// maxLinkAttempts bounds the races with a Delete that removes a new, empty folder.
	maxLinkAttempts = 100
)

// directory keeps each object in a file.
type directory struct {
	root  string
	on    host.Host
	calls *semaphore.Weighted
	// swept is when abandoned files were last removed, in seconds of the file system's clock.
	swept atomic.Int64
}

func openDirectory(root string, on host.Host) *directory {
	return &directory{root: root, on: on, calls: semaphore.NewWeighted(maxFileCalls)}
}

// detach runs work on a goroutine, which it leaves behind if ctx ends, since a system call
// on a file system that has hung cannot be interrupted.
func detach[T any](ctx context.Context, d *directory, verb string, work func() (T, error)) (none T, err error) {
	if d.calls.Acquire(ctx, 1) == nil {
		var result T
		done := make(chan error, 1)
		go func() {
			defer d.calls.Release(1)
			var err error
			result, err = work()
			done <- err
		}()
		select {
		case err = <-done:
			if err == nil || err == ErrExists || err == ErrNotFound {
				return result, err
			}
		case <-ctx.Done():
		}
	}
	// The names of files are left out, because they differ between repeats of a failure.
	if err == nil {
		err = ctx.Err()
	} else if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	} else if onLink, ok := errors.AsType[*os.LinkError](err); ok {
		err = onLink.Err
	}
	return none, fmt.Errorf("cannot %s %s: %w", verb, d.root, err)
}

func (d *directory) path(name string) string { return filepath.Join(d.root, name) }

// isGone is true of a file that does not exist, or that another client of NFS has removed.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) }

func (d *directory) Create(ctx context.Context, name string, data []byte) error {
	if err := checkNames(name); err != nil {
		return err
	}
	_, err := detach(ctx, d, "write to", func() (struct{}, error) { return struct{}{}, d.create(ctx, name, data) })
	return err
}

func (d *directory) create(ctx context.Context, name string, data []byte) error {
	if err := d.makeDurably(d.path(temporaryFolder)); err != nil {
		return err
	}
	temporary := filepath.Join(d.root, temporaryFolder, rand.Text())
	defer func() { _ = os.Remove(temporary) }() // or a later sweep does
	if err := host.CreateEmpty(d.on.Files, temporary, 0o600); err != nil {
		return err
	}
	d.sweep(temporary) // before the write, which may need the room
	if err := host.WriteFile(d.on.Files, temporary, data, 0o600); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	outcome := publish(temporary, d.path(name))
	if outcome != nil && outcome != ErrExists {
		return outcome
	}
	// Whoever made a folder, or took the name, may have stopped before syncing it.
	if err := d.syncFolders(foldersOf(name)); err != nil {
		return err
	}
	return outcome
}

// makeDurably makes a directory and those above it, and syncs the name of each that it made.
func (d *directory) makeDurably(dir string) error {
	if _, err := os.Stat(dir); !isGone(err) {
		return err
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := d.makeDurably(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return host.SyncDirs(d.on.Files, parent)
}

// sweep removes the temporary files that are much older than a new one. Only the file
// system's clock counts, so those of other writers are safe whatever their clocks say.
func (d *directory) sweep(newFile string) {
	newest, err := os.Stat(newFile)
	if err != nil || newest.ModTime().Sub(time.Unix(d.swept.Load(), 0)).Abs() < abandonedAfter {
		return
	}
	d.swept.Store(newest.ModTime().Unix())
	files, _ := os.ReadDir(d.path(temporaryFolder)) // what is missed now is found in an hour
	for _, file := range files {
		if info, err := file.Info(); err == nil && newest.ModTime().Sub(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(d.root, temporaryFolder, file.Name()))
		}
	}
}

// publish gives a file the name target, unless that is taken.
func publish(file, target string) (err error) {
	for range maxLinkAttempts {
		if err = os.MkdirAll(filepath.Dir(target), 0o700); isGone(err) || errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		if err = os.Link(file, target); errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EPERM) {
			err = renameExclusively(file, target)
		}
		switch {
		case err == nil || isSameFile(file, target): // NFS may send a request again that has succeeded
			return nil
		case errors.Is(err, fs.ErrExist):
			return ErrExists
		case !isGone(err):
			return err
		}
	}
	return err
}

var errNoExclusiveName = errors.New("its file system has neither hard links nor a rename that refuses to overwrite")

func isSameFile(a, b string) bool {
	first, errFirst := os.Lstat(a)
	second, errSecond := os.Lstat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// foldersOf returns the folders above the names, each before those that hold it. The top, ".", is last.
func foldersOf(names ...string) (folders []string) {
	for _, name := range names {
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			folders = append(folders, folder)
		}
	}
	slices.Sort(folders)
	slices.Reverse(folders)
	return append(slices.Compact(folders), ".")
}

func (d *directory) syncFolders(folders []string) error {
	for _, folder := range folders {
		if err := host.SyncDirs(d.on.Files, d.path(folder)); err != nil && !isGone(err) {
			return err
		}
	}
	return nil
}

func (d *directory) Read(ctx context.Context, name string, limit int64) ([]byte, error) {
	if err := checkNames(name); err != nil {
		return nil, err
	}
	return detach(ctx, d, "read from", func() ([]byte, error) {
		data, err := readStart(d.path(name), limit)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, ErrNotFound
		}
		return data, err
	})
}

func readStart(name string, limit int64) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // opening a pipe would wait for a writer
		return nil, fs.ErrNotExist
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	// NFS asks its server for the size only when a file is opened.
	if info, err = file.Stat(); err != nil {
		return nil, err
	}
	data := make([]byte, max(0, min(limit, info.Size())))
	_, err = io.ReadFull(file, data)
	return data, err
}

func (d *directory) List(ctx context.Context, folder string) ([]Entry, error) {
	if err := checkFolder(folder); err != nil {
		return nil, err
	}
	return detach(ctx, d, "list", func() (entries []Entry, err error) {
		files, err := os.ReadDir(d.path(folder))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, file := range files {
			if isHidden(file.Name()) {
				continue
			}
			name := filepath.Join(d.root, folder, file.Name())
			switch info, err := os.Stat(name); {
			case isGone(err):
			case err != nil:
				return nil, err
			case info.Mode().IsRegular():
				entries = append(entries, Entry{Name: file.Name(), Size: info.Size()})
			case info.IsDir() && !isVacant(name):
				entries = append(entries, Entry{Name: file.Name(), Folder: true})
			}
		}
		return entries, nil
	})
}

// isVacant reports whether a folder is known to have no object beneath it, as when a writer
// stopped just after making it.
func isVacant(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return isGone(err)
	}
	defer func() { _ = folder.Close() }()
	for {
		files, err := folder.ReadDir(1)
		if err != nil {
			return err == io.EOF || isGone(err)
		}
		if file := files[0]; !isHidden(file.Name()) && (!file.IsDir() || !isVacant(filepath.Join(dir, file.Name()))) {
			return false
		}
	}
}

func (d *directory) Delete(ctx context.Context, names []string) error {
	if err := checkNames(names...); err != nil || len(names) == 0 {
		return err
	}
	names = slices.Clone(names) // the work may outlast the call
	_, err := detach(ctx, d, "delete from", func() (none struct{}, err error) {
		for _, name := range names {
			if err := ctx.Err(); err != nil {
				return none, err
			}
			if err := syscall.Unlink(d.path(name)); err != nil && !isGone(err) && err != syscall.EISDIR {
				return none, err
			}
		}
		folders := foldersOf(names...)
		for _, folder := range folders[:len(folders)-1] {
			_ = syscall.Rmdir(d.path(folder)) // fails if it holds anything
		}
		return none, d.syncFolders(folders)
	})
	return err
}

// Close waits a moment for the work that calls have left behind.
func (d *directory) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if d.calls.Acquire(ctx, maxFileCalls) == nil {
		d.calls.Release(maxFileCalls)
	}
}
