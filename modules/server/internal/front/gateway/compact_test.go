package gateway

import (
	"encoding/json"
	"testing"
)

func FuzzCompactAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range []string{"", "plain", " two,  words ", `a", "b`, `\`, "<a> & b", "é\u2028", "\n"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, quoted := range []string{`"` + text + `"`, string(must(json.Marshal(text)))} {
			if json.Unmarshal([]byte(quoted), new(string)) != nil {
				continue
			}
			spaced := `{"a":` + quoted + `, "b":[1, ` + quoted + `, {}]}`
			if got, want := must(compact([]byte(spaced))), must(json.Marshal(json.RawMessage(spaced))); string(got) != string(want) {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}
