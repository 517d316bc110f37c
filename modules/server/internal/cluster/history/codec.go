package history

import (
	"bytes"
	"encoding/json"
	"maps"
	"sync/atomic"
)

// codec turns reports into JSON and back. It remembers the last one that it has encoded,
// because at rest every member gives that same report, ten times a second. The zero value
// is ready to use, and its results must not be modified.
type codec struct{ last atomic.Pointer[encodedReport] }

type encodedReport struct {
	progress Progress
	text     []byte
}

func (c *codec) encode(progress Progress) ([]byte, error) {
	if last := c.last.Load(); last != nil && maps.EqualFunc(last.progress, progress, sameProgress) {
		return last.text, nil
	}
	text, err := json.Marshal(progress)
	if err == nil {
		c.last.Store(&encodedReport{progress, text})
	}
	return text, err
}

func (c *codec) decode(text []byte) (progress Progress, err error) {
	if last := c.last.Load(); last != nil && bytes.Equal(last.text, text) {
		return last.progress, nil
	}
	err = json.Unmarshal(text, &progress)
	return progress, err
}
