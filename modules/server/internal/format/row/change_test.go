package row

import (
	"bytes"
	"reflect"
	"testing"
)

// A member that crashed may be started by a later release, which reads this form.
func TestTheStoredFormIsFixed(t *testing.T) {
	list := Change{Table: 7, Key: []byte("k"), Value: []byte("vv")}.Append(nil)
	list = Change{Table: 6, Key: []byte("e")}.Append(list)
	list = Change{Table: 9, Key: []byte("d"), Deleted: true}.Append(list)
	if want := "\x07\x01k\x03vv\x06\x01e\x01\x09\x01d\x00"; !bytes.Equal(list, []byte(want)) {
		t.Errorf("got %q, want %q", list, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("\x07\x01k\x03vv\x06\x01e\x01\x09\x01d\x00"))
	f.Add([]byte("\x07\x01k\x04vv"))
	f.Fuzz(func(t *testing.T, list []byte) {
		changes, err := Parse(list)
		if err != nil {
			return
		}
		list = nil
		for _, c := range changes {
			list = c.Append(list)
		}
		if again, err := Parse(list); err != nil || !reflect.DeepEqual(again, changes) {
			t.Errorf("%v became %v, %v", changes, again, err)
		}
	})
}
