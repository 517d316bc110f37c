package cluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Release is a major and minor version, such as "3.7".
type Release string

var releasePattern = regexp.MustCompile(`^(\d+)\.(\d+)`)

// ReleaseOf returns the release of a version such as "3.7.4". It returns ""
// for anything else, such as etcd's "not_decided".
func ReleaseOf(version string) Release {
	return Release(releasePattern.FindString(version))
}

// Compare orders releases from oldest to newest.
func (r Release) Compare(other Release) int {
	major, minor := r.numbers()
	otherMajor, otherMinor := other.numbers()
	return cmp.Or(cmp.Compare(major, otherMajor), cmp.Compare(minor, otherMinor))
}

func (r Release) numbers() (major, minor int) {
	if match := releasePattern.FindStringSubmatch(string(r)); match != nil {
		major, _ = strconv.Atoi(match[1])
		minor, _ = strconv.Atoi(match[2])
	}
	return major, minor
}

// Binary is the path of a server executable.
type Binary string

// Binaries is a directory that holds one server for each release, as
// DIR/3.7/rung or DIR/3.7/etcd.
type Binaries string

// Release returns the server of a release.
func (b Binaries) Release(r Release) (Binary, error) {
	return b.Named(string(r))
}

// Named returns the server in any subdirectory, such as a special build's.
func (b Binaries) Named(name string) (Binary, error) {
	dir, err := filepath.Abs(filepath.Join(string(b), name))
	if err != nil {
		return "", err
	}
	for _, file := range []string{"rung", "etcd"} {
		path := filepath.Join(dir, file)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return Binary(path), nil
		}
	}
	return "", fmt.Errorf("no server binary at %s: %w", filepath.Join(dir, "rung"), os.ErrNotExist)
}

// Releases lists the releases that have a server, oldest first. A missing
// directory has none.
func (b Binaries) Releases() []Release {
	entries, _ := os.ReadDir(string(b))
	var releases []Release
	for _, entry := range entries {
		r := Release(entry.Name())
		if _, err := b.Release(r); err == nil && ReleaseOf(entry.Name()) == r {
			releases = append(releases, r)
		}
	}
	slices.SortFunc(releases, Release.Compare)
	return releases
}
