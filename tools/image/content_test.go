package main

import (
	"archive/tar"
	"crypto/sha256"
	"crypto/x509"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"
)

// These tests look at what "make test-images" has built, and names in variables.

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func variable(t *testing.T, name string) string {
	value := os.Getenv(name)
	require.NotEmpty(t, value, `%s is not set: run "make test-images"`, name)
	return value
}

// variantsOf returns the image of a release, by architecture.
func variantsOf(t *testing.T, release string) map[string]v1.Image {
	images := openArchive(t, filepath.Join(variable(t, "RUNG_IMAGES"), "rung-"+release+".tar"))
	repository := variable(t, "RUNG_REGISTRY") + "/rung"
	index, forKubeadm := images[repository+":"+release], images[repository+"/etcd:"+release]
	require.NotNil(t, index)
	require.NotNil(t, forKubeadm)
	require.Equal(t, digestOf(t, index), digestOf(t, forKubeadm))

	manifest, err := index.IndexManifest()
	require.NoError(t, err)
	variants := map[string]v1.Image{}
	var platforms []string
	for _, entry := range manifest.Manifests {
		platforms = append(platforms, entry.Platform.OS+"-"+entry.Platform.Architecture)
		variants[entry.Platform.Architecture], err = index.Image(entry.Digest)
		require.NoError(t, err)
	}
	require.Equal(t, strings.Fields(variable(t, "RUNG_PLATFORMS")), platforms)
	return variants
}

// unpack returns a directory with an image's files.
func unpack(t *testing.T, image v1.Image) string {
	root, files := t.TempDir(), mutate.Extract(image)
	defer func() { _ = files.Close() }()
	command := exec.Command("tar", "-C", root, "-xpf", "-")
	command.Stdin = files
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return root
}

func TestContent(t *testing.T) {
	shared := map[string][]v1.Hash{}
	for release := range strings.FieldsSeq(variable(t, "RUNG_RELEASES")) {
		for architecture, image := range variantsOf(t, release) {
			t.Run(release+"-"+architecture, func(t *testing.T) {
				root := unpack(t, image)
				requirePrograms(t, root, release, architecture)
				requireData(t, root)

				config, err := image.ConfigFile()
				require.NoError(t, err)
				lower := config.RootFS.DiffIDs[:len(config.RootFS.DiffIDs)-1]
				if first, seen := shared[architecture]; seen {
					require.Equal(t, first, lower, "releases differ in more than their last layer")
				}
				shared[architecture] = lower
			})
		}
	}
}

// requirePrograms requires static programs for the architecture, and runs them if this machine can.
func requirePrograms(t *testing.T, root, release, architecture string) {
	// The last of a server's cluster versions is its release.
	for command, want := range map[string]string{
		"bin/rung --version":               release + "\nBackends",
		"bin/etcd --version":               release + "\nBackends",
		"bin/rungctl version":              "rungctl",
		"bin/etcdctl version":              "etcdctl version: 3.7.",
		"bin/etcdutl version":              "etcdutl version: 3.7.",
		"lib/rung/etcd/3.5/etcd --version": "etcd Version: 3.5.",
		"lib/rung/etcd/3.6/etcd --version": "etcd Version: 3.6.",
		"lib/rung/etcd/3.7/etcd --version": "etcd Version: 3.7.",
	} {
		program, arg, _ := strings.Cut(command, " ")
		program = filepath.Join(root, "usr/local", program)
		binary, err := elf.Open(program)
		require.NoError(t, err)
		require.Equal(t, machines[architecture], binary.Machine, command)
		require.Nil(t, binary.Section(".interp"), "%s needs a loader", command)
		require.NoError(t, binary.Close())

		if runtime.GOOS == "linux" && runtime.GOARCH == architecture {
			output, err := exec.Command(program, arg).CombinedOutput()
			require.NoError(t, err, "%s: %s", command, output)
			require.Contains(t, string(output), want, command)
		}
	}
}

func requireData(t *testing.T, root string) {
	read := func(file string) string {
		text, err := os.ReadFile(filepath.Join(root, file))
		require.NoError(t, err)
		return string(text)
	}
	for file, want := range map[string]string{
		"share/doc/rung/LICENSE":            "Apache License",
		"lib/rung/etcd/3.5/LICENSE":         "Apache License",
		"lib/rung/etcd/3.6/LICENSE":         "Apache License",
		"lib/rung/etcd/3.7/LICENSE":         "Apache License",
		"share/doc/ca-certificates/LICENSE": "Mozilla Public License Version 2.0",
	} {
		require.Contains(t, read(path.Join("usr/local", file)), want, file)
	}

	authorities := read("etc/ssl/certs/ca-certificates.crt")
	require.True(t, x509.NewCertPool().AppendCertsFromPEM([]byte(authorities)))
	require.Greater(t, strings.Count(authorities, "BEGIN CERTIFICATE"), 50)

	tmp, err := os.Stat(filepath.Join(root, "tmp"))
	require.NoError(t, err)
	require.Equal(t, fs.ModeDir|fs.ModeSticky|0o777, tmp.Mode())
}

// TestTheDockerfileBuildsTheSame also shows that two builds give the same programs.
func TestTheDockerfileBuildsTheSame(t *testing.T) {
	releases := strings.Fields(variable(t, "RUNG_RELEASES"))
	release := releases[len(releases)-1]
	image := variantsOf(t, release)[runtime.GOARCH]
	require.NotNil(t, image, "PLATFORMS lacks this machine's architecture")

	text, err := os.ReadFile("../../Dockerfile")
	require.NoError(t, err)
	lines := strings.Split(string(text), "\n")
	config, err := image.ConfigFile()
	require.NoError(t, err)
	require.Contains(t, lines, "ENV "+strings.Join(config.Config.Env, " "))
	require.Contains(t, lines, fmt.Sprintf("CMD %q", config.Config.Cmd))
	require.Contains(t, lines, "EXPOSE 2379 2380")
	require.Equal(t, map[string]struct{}{"2379/tcp": {}, "2380/tcp": {}}, config.Config.ExposedPorts)

	const step = `make image-tree RELEASES="$RELEASE" TREE=`
	require.Contains(t, lines, "RUN "+step+"/out")
	require.Contains(t, lines, "COPY --from=build /out /")
	tree := t.TempDir()
	command := exec.Command("sh", "-c", step+`"$OUT"`)
	command.Dir, command.Env = "../..", append(os.Environ(), "RELEASE="+release, "OUT="+tree, "GOWORK=")
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, listing(t, unpack(t, image)), listing(t, tree))
}

// listing describes each file of a tree.
func listing(t *testing.T, dir string) (files []string) {
	reader, writer := io.Pipe()
	defer func() { _ = reader.Close() }()
	go func() { _ = writer.CloseWithError(pack(writer, os.DirFS(dir))) }()
	for archive := tar.NewReader(reader); ; {
		header, err := archive.Next()
		if err == io.EOF {
			return files
		}
		require.NoError(t, err)
		info, err := os.Lstat(filepath.Join(dir, header.Name))
		require.NoError(t, err)
		sum := sha256.New()
		_, err = io.Copy(sum, archive)
		require.NoError(t, err)
		files = append(files, fmt.Sprintf("%s %s %s %x", header.Name, info.Mode(), header.Linkname, sum.Sum(nil)))
	}
}
