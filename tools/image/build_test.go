package main

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"
)

// layerOf packs a program with the given text, mode and time.
func layerOf(t *testing.T, text string, mode os.FileMode, modified time.Time) string {
	dir, layer := t.TempDir(), filepath.Join(t.TempDir(), "layer.tar.gz")
	program := filepath.Join(dir, "program")
	require.NoError(t, os.WriteFile(program, []byte(text), mode))
	require.NoError(t, os.Chtimes(program, modified, modified))
	require.NoError(t, run([]string{"layer", dir, layer}))
	return layer
}

// openArchive returns the images of an archive, by name.
func openArchive(t *testing.T, file string) map[string]v1.ImageIndex {
	dir := t.TempDir()
	output, err := exec.Command("tar", "-C", dir, "-xf", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
	top, err := layout.ImageIndexFromPath(dir)
	require.NoError(t, err)
	manifest, err := top.IndexManifest()
	require.NoError(t, err)
	images := map[string]v1.ImageIndex{}
	for _, entry := range manifest.Manifests {
		images[entry.Annotations[containerdName]], err = top.ImageIndex(entry.Digest)
		require.NoError(t, err)
	}
	return images
}

func digestOf(t *testing.T, index v1.ImageIndex) v1.Hash {
	digest, err := index.Digest()
	require.NoError(t, err)
	return digest
}

func TestOnlyTheContentDecidesAnArchivesBytes(t *testing.T) {
	archive := func(layer string) []byte {
		file := filepath.Join(t.TempDir(), "image.tar")
		require.NoError(t, run([]string{"build", "-o", file, "-name=registry.example/program:1", "-command=program",
			"-port=1", "-port=2", "-label=a=1", "-label=b=2", "linux-amd64=" + layer, "linux-arm64=" + layer}))
		bytes, err := os.ReadFile(file)
		require.NoError(t, err)
		return bytes
	}
	first := archive(layerOf(t, "one", 0o755, time.Now()))
	require.Equal(t, first, archive(layerOf(t, "one", 0o700, time.Now().Add(-time.Hour))))
	require.NotEqual(t, first, archive(layerOf(t, "two", 0o755, time.Now())))
}

func TestARegistryGetsWhatTheArchiveHolds(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	host, file := server.Listener.Addr().String(), filepath.Join(t.TempDir(), "image.tar")
	require.NoError(t, run([]string{"build", "-push", "-o", file, "-name=" + host + "/program:1", "-name=" + host + "/program/alias:1", "-command=program", "-entrypoint",
		"linux-amd64=" + layerOf(t, "amd64", 0o755, epoch), "linux-arm64=" + layerOf(t, "arm64", 0o755, epoch)}))

	images := openArchive(t, file)
	require.Len(t, images, 2)
	for text, archived := range images {
		tag, err := name.NewTag(text)
		require.NoError(t, err)
		pushed, err := remote.Index(tag)
		require.NoError(t, err)
		require.NoError(t, validate.Index(pushed))
		require.Equal(t, digestOf(t, archived), digestOf(t, pushed))

		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: "arm64"}))
		require.NoError(t, err)
		config, err := image.ConfigFile()
		require.NoError(t, err)
		require.Equal(t, "arm64", config.Architecture)
		require.Equal(t, []string{"program"}, config.Config.Entrypoint)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	file, layer := filepath.Join(t.TempDir(), "out"), layerOf(t, "", 0o755, epoch)
	build := func(args ...string) []string {
		return append([]string{"build", "-o", file, "-command=program", "-name=registry.example/program:1"}, args...)
	}
	for want, args := range map[string][]string{
		"the registry's host":       build("-name=team/program:1", "linux-amd64="+layer),
		"and a platform":            build(),
		"not a platform":            build("amd64=" + layer),
		"the image for linux/amd64": build("linux-amd64=" + layer + ".missing"),
		"no such file":              {"layer", layer + ".missing", file},
	} {
		require.ErrorContains(t, run(args), want)
		require.NoFileExists(t, file)
	}
}
