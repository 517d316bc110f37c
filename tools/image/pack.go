package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// epoch is the time of every file and image, so that a build can be repeated.
var epoch = time.Unix(0, 0).UTC()

// writeLayer packs a directory as a compressed layer.
func writeLayer(dir, file string) error {
	return create(file, func(w io.Writer) error {
		compressed := gzip.NewWriter(w)
		return errors.Join(pack(compressed, os.DirFS(dir)), compressed.Close())
	})
}

// create writes a file, and leaves none behind if that fails.
func create(file string, write func(io.Writer) error) error {
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	if err := errors.Join(write(out), out.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	return nil
}

// pack writes a tree as a tar archive, in the order of its names.
func pack(w io.Writer, tree fs.FS) error {
	archive := tar.NewWriter(w)
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		header, err := headerOf(tree, path, entry)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
			return err
		}
		file, err := tree.Open(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(archive, file)
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// headerOf describes a file with no trace of the builder's account, umask or clock.
// Root owns it, and everybody may read it. A sticky directory is open to all, like /tmp.
func headerOf(tree fs.FS, path string, entry fs.DirEntry) (*tar.Header, error) {
	info, err := entry.Info()
	if err != nil {
		return nil, err
	}
	header := &tar.Header{Name: path, Mode: 0o755, ModTime: epoch}
	switch mode := info.Mode(); {
	case mode.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, path+"/"
		if mode&fs.ModeSticky != 0 {
			header.Mode = 0o1777
		}
	case mode.IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if mode&0o100 == 0 {
			header.Mode = 0o644
		}
	case mode&fs.ModeSymlink != 0:
		header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
		header.Linkname, err = fs.ReadLink(tree, path)
	default:
		err = fmt.Errorf("%s is not a file, a directory or a link", path)
	}
	return header, err
}
