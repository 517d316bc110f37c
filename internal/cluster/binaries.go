package cluster

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// Release names a release as an operator types it: "3.6", or with three numbers
// where a series has several, as in "3.7.0" and "3.7.100". etcd's releases are
// named by their series alone.
type Release string

var (
	seriesPattern  = regexp.MustCompile(`^\d+\.\d+`)
	versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)
)

// ReleaseOf returns the release of a version that a server reports: its name if
// it is one of Rung's releases, and otherwise its series, so "3.7" for etcd's
// "3.7.4". It returns "" for anything else, such as etcd's "not_decided".
func ReleaseOf(reported string) Release {
	if v, err := version.Parse(versionPattern.FindString(reported)); err == nil && admin.Releases().Has(v) {
		return Release(admin.Releases().Name(v))
	}
	return Release(reported).series()
}

func (r Release) series() Release { return Release(seriesPattern.FindString(string(r))) }

// Compare orders releases from oldest to newest. A series counts as its first
// release.
func (r Release) Compare(other Release) int { return r.version().Compare(other.version()) }

// version is zero for a name that is no release.
func (r Release) version() version.Version {
	v, _ := version.Parse(string(r))
	return v
}

// Binary is the path of a server executable.
type Binary string

// release asks the server which release it is. It returns "" if it does not say.
func (b Binary) release() Release {
	ctx, cancel := context.WithTimeout(context.Background(), 10*attemptTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, string(b), "--version").Output()
	return ReleaseOf(versionPattern.FindString(string(output)))
}

// Binaries is a directory that holds one server for each release, as
// DIR/3.6/rung, DIR/3.7.100/rung or DIR/3.7/etcd.
type Binaries string

// Release returns the server of a release, whether its directory's name has two
// numbers or three.
func (b Binaries) Release(r Release) (Binary, error) {
	binary, err := b.Named(string(r))
	if err != nil {
		if other, found := b.byRelease()[ReleaseOf(string(r))]; found {
			return other, nil
		}
	}
	return binary, err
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
	return slices.SortedFunc(maps.Keys(b.byRelease()), Release.Compare)
}

func (b Binaries) byRelease() map[Release]Binary {
	entries, _ := os.ReadDir(string(b))
	servers := map[Release]Binary{}
	for _, entry := range entries {
		name := Release(entry.Name())
		binary, err := b.Named(entry.Name())
		if err != nil || name.version().IsZero() {
			continue
		}
		release := ReleaseOf(name.version().String())
		if name == name.series() && name != release {
			// The directory "3.7" holds whichever 3.7 was the newest when it was built.
			release = binary.release()
		}
		if release == "" {
			release = name
		}
		servers[release] = binary
	}
	return servers
}
