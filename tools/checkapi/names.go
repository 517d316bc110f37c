package main

import (
	"context"
	"errors"
	"fmt"
	gobuild "go/build"
	"go/types"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/mod/modfile"
	"golang.org/x/tools/go/packages"
)

// compareNames runs apidiff on every package that the earlier tree promised.
func compareNames(ctx context.Context, found *report, earlier, current build) error {
	modules, err := promisedPackages(earlier.source)
	if err != nil {
		return err
	}
	for module, dirs := range modules {
		before, err := load(ctx, earlier.source, module, dirs)
		if err != nil {
			return err
		}
		after, err := load(ctx, current.source, module, dirs)
		if err != nil {
			return err
		}
		for importPath, old := range before {
			found.add("", item{goPackage, importPath}, incompatibilities(old, after[importPath])...)
		}
	}
	return nil
}

func incompatibilities(before, after *types.Package) (faults []string) {
	if after == nil {
		return []string{"removed"}
	}
	for _, change := range apidiff.Changes(before, after).Changes {
		if !change.Compatible {
			faults = append(faults, change.Message)
		}
	}
	return faults
}

// promisedPackages lists the folders of the product's importable packages, and of any
// other of which the docs show a name, by the folder of their module. All are relative
// to the tree.
func promisedPackages(tree string) (map[string][]string, error) {
	documented, err := documentedPackages(tree)
	if err != nil {
		return nil, err
	}
	modules := map[string][]string{}
	err = fs.WalkDir(os.DirFS(tree), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if slices.Contains([]string{"internal", "testdata", "bin"}, entry.Name()) {
			return fs.SkipDir
		}
		if (strings.HasPrefix(dir, "modules/") || documented[entry.Name()]) && importable(filepath.Join(tree, dir)) {
			module := dir
			for module != "." && !exists(filepath.Join(tree, module, "go.mod")) {
				module = path.Dir(module)
			}
			modules[module] = append(modules[module], dir)
		}
		return nil
	})
	if err == nil && len(modules) == 0 {
		err = fmt.Errorf("%s holds no public package", tree)
	}
	return modules, err
}

var qualifiedName = regexp.MustCompile(`\b([a-z]+)\.[A-Z][a-z]`)

// documentedPackages finds the package of each name, such as verdict.Backend, in the docs.
func documentedPackages(tree string) (map[string]bool, error) {
	pages, err := fs.Glob(os.DirFS(tree), "docs/*.md")
	if err != nil {
		return nil, err
	}
	documented := map[string]bool{}
	for _, page := range append(pages, "README.md") {
		text, err := os.ReadFile(filepath.Join(tree, page))
		if err != nil {
			return nil, err
		}
		for _, match := range qualifiedName.FindAllSubmatch(text, -1) {
			documented[string(match[1])] = true
		}
	}
	return documented, nil
}

func importable(dir string) bool {
	// A folder that does not parse is left for load to report.
	found, _ := gobuild.ImportDir(dir, 0)
	return len(found.GoFiles) > 0 && !found.IsCommand()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// load returns the types of a module's packages by import path. It leaves out
// those that the tree does not have.
func load(ctx context.Context, tree, module string, dirs []string) (map[string]*types.Package, error) {
	var patterns []string
	for _, dir := range dirs {
		if dir = filepath.Join(tree, dir); importable(dir) {
			patterns = append(patterns, dir)
		}
	}
	if len(patterns) == 0 {
		return nil, nil
	}
	workspace, err := workspaceOf(tree, module)
	if err != nil {
		return nil, err
	}
	loaded, err := packages.Load(&packages.Config{
		Context: ctx, Mode: packages.NeedName | packages.NeedTypes,
		Dir: filepath.Join(tree, module), Env: append(os.Environ(), "GOWORK="+workspace),
	}, patterns...)
	byPath := map[string]*types.Package{}
	for _, p := range loaded {
		for _, failure := range p.Errors {
			err = errors.Join(err, failure)
		}
		byPath[p.PkgPath] = p.Types
	}
	if err != nil {
		return nil, fmt.Errorf("loading %s in %s: %w", module, tree, err)
	}
	return byPath, nil
}

// workspaceOf returns the value of GOWORK with which the tree builds a module.
func workspaceOf(tree, module string) (string, error) {
	file := filepath.Join(tree, "go.work")
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	work, err := modfile.ParseWork(file, text, nil)
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(work.Use, func(use *modfile.Use) bool { return path.Clean(use.Path) == module }) {
		return file, nil
	}
	return "off", nil
}
