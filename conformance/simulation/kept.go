package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
)

// keptPlans holds the plans that have found a fault.
const keptPlans = "conformance/simulation/kept"

// savedPlan is the content of a plan's file. The plan alone is one too.
type savedPlan struct {
	// Fault says what the plan has found, once it is kept.
	Fault string `json:",omitempty"`
	// FoundBy is the seed from whose plan this one was shrunk.
	FoundBy uint64
	faults.Plan
}

// save writes the plan to a file in dir whose name begins with name. It leaves alone one that holds
// anything else, which may have been edited.
func (s savedPlan) save(dir, name string) (file string, err error) {
	text, err := json.MarshalIndent(s, "", "\t")
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	text, file = append(text, '\n'), filepath.Join(dir, name+".json")
	for n := 2; ; n++ {
		there, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			return file, os.WriteFile(file, text, 0o644)
		}
		if err != nil || bytes.Equal(there, text) {
			return file, err
		}
		file = filepath.Join(dir, fmt.Sprintf("%s-%d.json", name, n))
	}
}

func readPlan(file string) (saved savedPlan, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return saved, fmt.Errorf("reading the plan: %w", err)
	}
	if saved, err = parsePlan(bytes.TrimPrefix(text, []byte("\uFEFF"))); err != nil {
		return saved, fmt.Errorf("%s holds no plan: %w", file, err)
	}
	return saved, nil
}

// parsePlan refuses a field that plans do not have, since the plan would then test something else.
func parsePlan(text []byte) (saved savedPlan, err error) {
	// Unlike a decoder, this refuses an empty text and one that goes on after the plan.
	err = json.Unmarshal(text, &saved)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return saved, atLine(text[:syntax.Offset], err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return saved, atLine(text[:mismatch.Offset], err)
	}
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	return saved, cmp.Or(strict.Decode(new(savedPlan)), seeds.CheckPlan(saved.Plan))
}

func atLine(before []byte, err error) error {
	return fmt.Errorf("line %d: %w", 1+bytes.Count(before, []byte("\n")), err)
}

func readKept(dir string) (kept []savedPlan, err error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		saved, err := readPlan(file)
		if err != nil {
			return nil, err
		}
		if saved.Fault == "" {
			return nil, fmt.Errorf("%s does not say which fault it found; add it with `make keep-plan`", file)
		}
		kept = append(kept, saved)
	}
	return kept, nil
}

var word = regexp.MustCompile(`[a-z0-9]+`)

// nameWords is how many words of its fault name a kept plan.
const nameWords = 8

// keep copies the plan in a file to dir.
func keep(out io.Writer, dir, file, fault string) error {
	words := word.FindAllString(strings.ToLower(fault), nameWords)
	if file == "" || len(words) == 0 {
		return errors.New("give PLAN=FILE, and FAULT='One sentence in English on what the plan found.'")
	}
	saved, err := readPlan(file)
	if err != nil {
		return err
	}
	saved.Fault = fault
	kept, err := saved.save(dir, strings.Join(words, "-"))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "Commit %s, which `make test` now runs.\n", kept)
	return err
}
