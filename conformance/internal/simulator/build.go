package simulator

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// toolchain is a release of Go that every edit fits.
const toolchain = "go1.26.8"

//go:embed overlay
var added embed.FS

// Build builds the seed program of the checkout at root. replace maps further files of the
// checkout to those that stand in for them, as in "go build -overlay". Build reports whether
// the program can repeat a run exactly, which it cannot if Go's source has changed too much.
func Build(ctx context.Context, root, output string, replace map[string]string) (replays bool, err error) {
	dir, err := os.MkdirTemp("", "rung-overlay-")
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if root, err = filepath.Abs(root); err != nil {
		return false, err
	}
	goroot, err := findGo(ctx, root, dir)
	if err != nil {
		return false, err
	}

	files := overlay{source: filepath.Join(goroot, "src"), content: map[string]string{}}
	if err := files.apply(processEdits); err != nil {
		return false, fmt.Errorf("the simulator cannot edit this release of Go; run it with GOTOOLCHAIN=%s: %w", toolchain, err)
	}
	replays = files.apply(replayEdits) == nil
	_ = files.apply(speedEdits) // plans run without them
	for pkg, name := range additions {
		files.add(filepath.Join(files.source, pkg), name)
	}
	files.add(filepath.Join(root, "conformance/internal/simulator/scheduler"), "scheduler.go.txt")
	list, err := files.write(dir, replace)
	if err != nil {
		return false, err
	}

	build := exec.CommandContext(ctx, filepath.Join(goroot, "bin", "go"), "build", "-overlay", list, "-o", output, "./conformance/simulation/seed")
	build.Dir, build.Env = root, append(os.Environ(), "GOROOT="+goroot, "GOTOOLCHAIN=local", "CGO_ENABLED=0")
	if text, err := build.CombinedOutput(); err != nil {
		return false, fmt.Errorf("building the simulator: %w\n%s", err, text)
	}
	return replays, nil
}

// findGo returns the root of the Go that builds the checkout. An overlay may not replace a
// file of the module cache, so a toolchain that lies there is reached through a link in dir.
func findGo(ctx context.Context, root, dir string) (string, error) {
	ask := exec.CommandContext(ctx, "go", "env", "GOROOT", "GOMODCACHE")
	ask.Dir = root
	answer, err := ask.Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	goroot, cache, _ := strings.Cut(strings.TrimSpace(string(answer)), "\n")
	if !strings.HasPrefix(goroot, cache+string(filepath.Separator)) {
		return goroot, nil
	}
	link := filepath.Join(dir, "go")
	return link, os.Symlink(goroot, link)
}

// overlay holds the content of the files that the build sees in place of those on disk.
type overlay struct {
	source  string
	content map[string]string
}

// apply makes all the edits, or none.
func (o overlay) apply(edits []edit) error {
	edited := maps.Clone(o.content)
	for _, e := range edits {
		path := filepath.Join(o.source, e.file)
		if edited[path] == "" {
			text, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			edited[path] = string(text)
		}
		if count := strings.Count(edited[path], e.text); count != 1 {
			return fmt.Errorf("%s has %q %d times, and not once", path, e.text, count)
		}
		edited[path] = strings.Replace(edited[path], e.text, strings.ReplaceAll(e.with, "$0", e.text), 1)
	}
	maps.Copy(o.content, edited)
	return nil
}

func (o overlay) add(pkg, name string) {
	text, _ := added.ReadFile("overlay/" + name) // the build fails without it
	o.content[filepath.Join(pkg, "simulated.go")] = string(text)
}

// write puts the files in dir, and returns the path of their list.
func (o overlay) write(dir string, others map[string]string) (string, error) {
	list := struct{ Replace map[string]string }{map[string]string{}}
	maps.Copy(list.Replace, others)
	for path, text := range o.content {
		list.Replace[path] = filepath.Join(dir, fmt.Sprint(len(list.Replace), ".go"))
		if err := os.WriteFile(list.Replace[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(list)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, text, 0o600)
}
