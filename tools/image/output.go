package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// The annotations in which importers look for the name of an image.
const (
	containerdName = "io.containerd.image.name"
	ociName        = "org.opencontainers.image.ref.name"
)

// writeArchive writes an OCI image layout as a tar archive.
func writeArchive(file string, index v1.ImageIndex, names []name.Tag) (err error) {
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	images, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	for _, tag := range names {
		annotations := map[string]string{containerdName: tag.String(), ociName: tag.String()}
		if err := images.AppendIndex(index, layout.WithAnnotations(annotations)); err != nil {
			return err
		}
	}
	return create(file, func(w io.Writer) error { return pack(w, os.DirFS(dir)) })
}

// push uploads an image under each of its names, and prints them with its digest.
func push(index v1.ImageIndex, names []name.Tag) error {
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	for _, tag := range names {
		if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return fmt.Errorf("pushing %s: %w", tag, err)
		}
		fmt.Printf("%s@%s\n", tag, digest)
	}
	return nil
}
