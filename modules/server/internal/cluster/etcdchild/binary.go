package etcdchild

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/core/version"
)

// ErrNoBinary means that there is no etcd to run.
var ErrNoBinary = errors.New("found no etcd to run")

// askTimeout bounds a run of etcd that only prints its version.
const askTimeout = 30 * time.Second

// installedAt lists the folders that hold an etcd for each series, relative to rung's: in a
// checkout, under a prefix, and in an archive.
var installedAt = []string{"../../etcd", "../lib/rung/etcd", "etcd"}

// A Binary is an etcd that can run on a data directory.
type Binary struct {
	// Path is absolute, and Version is as etcd gives it.
	Path, Version string
}

// Search says which etcd is wanted.
type Search struct {
	// Series is that of the data directory.
	Series version.Version
	// Named is the value of --etcd-binary, if any.
	Named string
	// Rung is the path of the running program.
	Rung    string
	Environ []string
}

// Find returns the etcd to run, once that has shown itself to be of the right series.
func (s Search) Find() (Binary, error) {
	path, err := s.locate()
	if err != nil {
		return Binary{}, err
	}
	b := Binary{Path: path}
	if b.Version, err = s.check(path); err != nil {
		return Binary{}, fmt.Errorf("%s %w; set --etcd-binary to the path of an etcd %s", path, err, s.Series.Series())
	}
	return b, nil
}

func (s Search) locate() (string, error) {
	series := s.Series.Series()
	if s.Named != "" {
		path := s.Named
		if onPath, err := exec.LookPath(path); err == nil {
			path = onPath
		}
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("%w: --etcd-binary names %s, which does not exist; set it to the path of an etcd %s", ErrNoBinary, path, series)
		}
		return absolute(path)
	}
	rung, err := filepath.EvalSymlinks(s.Rung)
	if err != nil { // a package manager has removed the file, and its folder is still the best guess
		rung = s.Rung
	}
	var tried []string
	for _, folder := range installedAt {
		path := filepath.Join(filepath.Dir(rung), folder, series, "etcd")
		if _, err := os.Stat(path); err == nil || errors.Is(err, fs.ErrPermission) {
			return absolute(path)
		}
		tried = append(tried, path)
	}
	return "", fmt.Errorf("%w: the data directory needs etcd %s, and there is none at %s; install it there, or set --etcd-binary to its path",
		ErrNoBinary, series, strings.Join(tried, " or "))
}

var versionLine = regexp.MustCompile(`(?m)^etcd Version: ((\d+\.\d+\.\d+)\S*)`)

// check returns the binary's version. Its error continues a sentence that begins with the path.
func (s Search) check(path string) (string, error) {
	output, err := askVersion(path, nil, s.Environ)
	found := versionLine.FindStringSubmatch(output)
	switch {
	case strings.HasPrefix(output, "rung Version:"):
		return "", errors.New("is Rung, and not etcd")
	case errors.Is(err, fs.ErrPermission):
		return "", errors.New("is not a file that this user may execute")
	case err != nil:
		return "", fmt.Errorf("cannot be run with --version: %w", withOutput(err, output))
	case found == nil:
		return "", fmt.Errorf("is not etcd: for --version it prints %.80q", output)
	}
	has, err := version.Parse(found[2])
	if err != nil {
		return "", fmt.Errorf("is not etcd: %w", err)
	}
	// The next series changes the directory for good once every member runs it, so only the operator may choose it.
	upgrading := s.Named != "" && has.Series() == seriesAfter(s.Series)
	if has.Series() != s.Series.Series() && !upgrading {
		return "", fmt.Errorf("is etcd %s, but the data directory is of etcd %s", found[1], s.Series.Series())
	}
	return found[1], nil
}

func seriesAfter(v version.Version) string {
	major, minor, _ := strings.Cut(v.Series(), ".")
	n, _ := strconv.Atoi(minor) // a series is two numbers
	return major + "." + strconv.Itoa(n+1)
}

// askVersion makes etcd parse flags and print its version. It opens no file and no port.
func askVersion(path string, flags, environ []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, append([]string{"--version"}, flags...)...)
	cmd.Env, cmd.WaitDelay = childEnviron(environ), time.Second
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func withOutput(err error, output string) error {
	if first, _, _ := strings.Cut(strings.TrimSpace(output), "\n"); first != "" {
		return fmt.Errorf("%w: %.*s", err, maxGist, first)
	}
	return err
}
