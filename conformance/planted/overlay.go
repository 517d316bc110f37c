package main

import (
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
)

// variable names the one defect that is switched on in a planted binary.
const variable = "RUNG_PLANTED"

// patch replaces the one place in a file that reads find. In replace, $0 stands
// for what was found.
type patch struct{ file, find, replace string }

const switchSource = `package %s

import "os"

var plantedDefect = os.Getenv(%q)
`

// patched returns the content of every file that the defects change or add.
func patched(root string, defects []defect) (map[string]string, error) {
	files := map[string]string{}
	for _, d := range defects {
		for _, p := range d.patches {
			path := filepath.Join(root, p.file)
			if files[path] == "" {
				source, err := os.ReadFile(path)
				if err != nil {
					return nil, fmt.Errorf("planting %s: %w", d.name, err)
				}
				files[path] = string(source)
			}
			if n := strings.Count(files[path], p.find); n != 1 {
				return nil, fmt.Errorf("planting %s: %s has %d places that read %q; mend the patch in conformance/planted", d.name, p.file, n, p.find)
			}
			replacement := strings.NewReplacer("$0", p.find, "planted()", fmt.Sprintf("(plantedDefect == %q)", d.name)).Replace(p.replace)
			files[path] = strings.Replace(files[path], p.find, replacement, 1)

			parsed, err := parser.ParseFile(token.NewFileSet(), path, files[path], parser.SkipObjectResolution)
			if err != nil {
				return nil, fmt.Errorf("planting %s: %w", d.name, err)
			}
			files[filepath.Join(filepath.Dir(path), "planted.go")] = fmt.Sprintf(switchSource, parsed.Name.Name, variable)
		}
	}
	return files, nil
}

// writeFiles saves files in dir, and returns where each is.
func writeFiles(dir string, files map[string]string) (map[string]string, error) {
	replace := map[string]string{}
	for path, content := range files {
		replace[path] = filepath.Join(dir, fmt.Sprintf("%d-%s", len(replace), filepath.Base(path)))
		if err := os.WriteFile(replace[path], []byte(content), 0o600); err != nil {
			return nil, err
		}
	}
	return replace, nil
}

// writeOverlay saves files in dir, and returns the value for "go build -overlay".
func writeOverlay(dir string, files map[string]string) (string, error) {
	replace, err := writeFiles(dir, files)
	if err != nil {
		return "", err
	}
	index, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, index, 0o600)
}
