package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Log returns the output of all the member's processes so far.
func (m *Member) Log() string {
	text, _ := os.ReadFile(m.file(".log"))
	return string(text)
}

// DataFile returns the path of one of the member's own files, such as "stamp" or "log", in
// the layout that its data directory has now.
func (m *Member) DataFile(elem ...string) string {
	home := filepath.Join(m.DataDir(), "member")
	if _, err := os.Stat(filepath.Join(home, "stamp")); err != nil {
		home = m.DataDir()
	}
	return filepath.Join(home, filepath.Join(elem...))
}

// Fingerprint describes every entry of the data directory by its path. Two
// fingerprints are equal only if no name, mode or byte has changed.
func (m *Member) Fingerprint() (map[string]string, error) {
	dir := os.DirFS(m.DataDir())
	entries := map[string]string{}
	err := fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		digest := sha256.New()
		if info.Mode().IsRegular() {
			file, err := dir.Open(path)
			if err != nil {
				return err
			}
			_, err = io.Copy(digest, file)
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
		}
		entries[path] = fmt.Sprintf("%s %x", info.Mode(), digest.Sum(nil))
		return nil
	})
	return entries, err
}

var panicPattern = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE|.*http2?: panic serving)`)

// findPanics returns an error for each log in dir that holds a panic.
func findPanics(dir string) error {
	const linesShown = 25
	var panics []error
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".log" {
			continue
		}
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		if at := panicPattern.FindIndex(text); at != nil {
			lines := strings.Split(string(text[at[0]:]), "\n")
			panics = append(panics, fmt.Errorf("%s holds a panic:\n\t%s",
				entry.Name(), strings.Join(lines[:min(len(lines), linesShown)], "\n\t")))
		}
	}
	return errors.Join(panics...)
}
