package gateway

import (
	"bytes"
	"encoding/json"
)

// escapeMarks are the bytes that may begin an escape, or a character that encoding/json
// escapes. No number, name or base64 has them.
const escapeMarks = "\\<>&\xe2"

// compact returns protojson's output as encoding/json would write it, and may overwrite
// it. protojson puts a space after each comma in some builds, and scripts match text.
func compact(text []byte) ([]byte, error) {
	for _, mark := range []byte(escapeMarks) {
		if bytes.IndexByte(text, mark) >= 0 {
			return json.Marshal(json.RawMessage(text))
		}
	}
	// With no escapes, a space is inside a string if an odd number of quotes precede it.
	kept, quotes := text[:0], 0
	for part := range bytes.SplitSeq(text, []byte(" ")) {
		kept = append(kept, part...)
		if quotes += bytes.Count(kept[len(kept)-len(part):], []byte(`"`)); quotes%2 == 1 {
			kept = append(kept, ' ')
		}
	}
	return kept, nil
}
