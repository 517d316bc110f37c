package seeds

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// CannotReplay is the warning for a build whose schedule is not fixed.
const CannotReplay = "This build cannot replay: the edits to Go's runtime do not fit this toolchain, so a seed may take another course each time."

// Reports returns the directory for plans that fail, and for logs.
func Reports() string {
	return filepath.Join(cmp.Or(os.Getenv("RUNG_REPORTS"), "reports"), "simulation")
}

// ParseSeed reads make's variable SEED. It returns nil for an empty one.
func ParseSeed(text string) (*uint64, error) {
	if text == "" {
		return nil, nil
	}
	seed, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return nil, fmt.Errorf("SEED is %q, and must be a whole number below 2^63", text)
	}
	return &seed, nil
}

// ParseCount reads a variable of make's that counts runs. It returns zero for an empty one.
func ParseCount(variable, text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%s is %q, and must be a whole number from 1 on", variable, text)
	}
	return n, nil
}
