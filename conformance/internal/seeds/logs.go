package seeds

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// saveLogs replaces the directory logs with the text files that a run has left in
// scratch, its events and its failure. The members' data is left behind.
func saveLogs(o Outcome, scratch, logs string) error {
	if err := os.RemoveAll(logs); err != nil {
		return err
	}
	write := func(name, text string) error {
		path := filepath.Join(logs, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return os.WriteFile(path, []byte(text), 0o644)
	}
	err := fs.WalkDir(os.DirFS(scratch), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !slices.Contains([]string{".log", ".txt"}, filepath.Ext(name)) {
			return err
		}
		text, err := os.ReadFile(filepath.Join(scratch, name))
		if err != nil {
			return err
		}
		return write(name, string(text))
	})
	if o.Failed() {
		err = errors.Join(err, write("failure.txt", o.Failure+"\n"))
	}
	var events strings.Builder
	for _, e := range o.Events {
		fmt.Fprintf(&events, "%11.6f %-12s %-9s %s\n", e.At.Seconds(), e.Machine, e.Kind, e.Text)
	}
	return errors.Join(err, write("events.txt", events.String()))
}
