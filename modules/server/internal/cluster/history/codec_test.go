package history

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

func TestNoReportIsTakenForTheOneBefore(t *testing.T) {
	runs := []datadir.Run{{Number: 1}}
	var reports codec
	for _, progress := range []Progress{
		{1: {}}, {1: {}}, {1: {Term: 1}}, {1: {Term: 1, Applied: 1}}, {1: {Term: 1, Applied: 1, Runs: runs}}, {2: {}}, {2: {}, 3: {}},
	} {
		want, _ := json.Marshal(progress)
		before, _ := reports.decode(want)
		text, _ := reports.encode(progress)
		after, _ := reports.decode(want)
		if string(text) != string(want) || !reflect.DeepEqual(before, progress) || !reflect.DeepEqual(after, progress) {
			t.Errorf("%s was encoded as %s, and decoded as %v and %v", want, text, before, after)
		}
	}
}
