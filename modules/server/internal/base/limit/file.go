package limit

import (
	"fmt"
	"io"
	"os"
)

// ReadFile returns the contents of a file, unless it is larger than maxBytes,
// which is a whole number of MiB.
func ReadFile(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	contents, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if len(contents) > maxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxBytes>>20)
	}
	return contents, err
}
