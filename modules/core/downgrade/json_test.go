package downgrade_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/rungkv/rung/modules/core/downgrade"
)

// The document is pinned, as scripts and other releases read it.
func TestVerdictAsJSON(t *testing.T) {
	const document = `{"from":"3.7.0","target":"3.4.0","members":[{"id":"ff00000000000010","name":"a","reachable":true,"steps":null,` +
		`"rewritten":{"rows":0,"bytes":0},"dropped":{"rows":0,"bytes":0},"disk_needed":0,"disk_free":9}],` +
		`"blockers":[{"member":"ab","cause":"unreachable","message":"down"}],"disables":null}`
	want := downgrade.Verdict{
		From: newer, Target: older,
		Members:  []downgrade.Finding{{ID: 0xff00000000000010, Name: "a", Reachable: true, Survey: downgrade.Survey{DiskFree: 9}}},
		Blockers: []downgrade.Blocker{{Member: 0xab, Cause: downgrade.Unreachable, Message: "down"}},
	}
	if got, err := json.Marshal(want); err != nil || string(got) != document {
		t.Errorf("encoded as %s, %v; want %s", got, err, document)
	}
	var got downgrade.Verdict
	if err := json.Unmarshal([]byte(document), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
}
