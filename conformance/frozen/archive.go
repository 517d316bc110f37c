package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
)

// The entries of an archive.
const (
	dataEntry     = "data"
	backupEntry   = "backup.db"
	snapshotEntry = "snapshot"

	movedEntry            = "moved"
	movedExpectationEntry = "moved.txt"
)

// pack returns a tree as a compressed tar file, with no owners and no times.
func pack(tree fs.FS) ([]byte, error) {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressor)
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		// The links into "member" hold nothing, and a start makes them anew.
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		if entry.IsDir() {
			return w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: 0o700})
		}
		content, err := fs.ReadFile(tree, path)
		if err != nil {
			return err
		}
		if err := w.WriteHeader(&tar.Header{Name: path, Mode: 0o600, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err = w.Write(content)
		return err
	})
	err = errors.Join(err, w.Close(), compressor.Close())
	return archive.Bytes(), err
}

// unpack puts the entries of an archive into a directory that exists.
func unpack(path, dir string) (err error) {
	archive, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	decompressor, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	for r := tar.NewReader(decompressor); ; {
		header, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case header.Typeflag == tar.TypeDir:
			err = root.MkdirAll(header.Name, 0o700)
		default:
			var file *os.File
			if file, err = root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
				_, err = io.Copy(file, r)
				err = errors.Join(err, file.Close())
			}
		}
		if err != nil {
			return err
		}
	}
}
