// Package objectstore keeps named objects that never change, in a directory or in a bucket
// of an S3-compatible store.
//
// Of several writers of one name only one succeeds, unless the store ignores conditional
// writes, which the caller can find out by creating a name twice. No error holds a
// credential, and repeats of one failure have the same text.
package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
)

// The outcomes that are no fault of the store's. Test for them with [errors.Is].
var (
	ErrExists   = errors.New("the object exists already")
	ErrNotFound = errors.New("no such object")
)

// A Store is safe for concurrent use. Names are relative to its URL, with slashes, and no
// part of one begins with a dot.
type Store interface {
	// Create stores a whole object durably, or nothing. It returns [ErrExists] if the name is
	// taken. After any other error the object may or may not appear, and the caller does not
	// use data's memory again.
	Create(ctx context.Context, name string, data []byte) error
	// Read returns the object, or its first limit bytes if it is longer. It returns
	// [ErrNotFound] if there is none.
	Read(ctx context.Context, name string, limit int64) ([]byte, error)
	// List returns what is directly in a folder ("" is the top), sorted by name. A folder that
	// does not exist is empty.
	List(ctx context.Context, folder string) ([]Entry, error)
	// Delete removes objects. One that is missing is no error. Folders vanish with their last object.
	Delete(ctx context.Context, names []string) error
	// Close ends the store's connections and goroutines, once its calls have returned.
	Close()
}

// An Entry is an object or a folder. Its name has no slash.
type Entry struct {
	Name   string
	Size   int64
	Folder bool
}

// Open does no I/O on the store. environ, as from os.Environ, holds the settings of S3.
func Open(u URL, on host.Host, environ []string) (Store, error) {
	switch {
	case u.dir != "":
		return openDirectory(u.dir, on), nil
	case u.bucket != "":
		return openS3(u, on, environ)
	}
	return nil, errors.New("the store has no URL")
}

// checkNames refuses what could lead out of the store, or mean different things in two kinds of store.
func checkNames(names ...string) error {
	for _, name := range names {
		if !fs.ValidPath(name) || isHidden(name) || strings.Contains(name, "/.") {
			return fmt.Errorf("%q is not a valid name in a store", name)
		}
	}
	return nil
}

func checkFolder(folder string) error {
	if folder == "" {
		return nil
	}
	return checkNames(folder)
}

// isHidden is true of what is no object, such as the files that NFS keeps while they are open.
func isHidden(name string) bool { return strings.HasPrefix(name, ".") }
