package wire_test

import (
	"testing"

	"github.com/rungkv/rung/modules/core/consensus/wire"
)

func TestOnlyAWholeMessageIsDone(t *testing.T) {
	const message = "\xac\x02" + "\x02hi"
	decode := func(data string) (uint64, string, bool) {
		d := wire.NewDecoder([]byte(data))
		return d.Uvarint(), string(d.Bytes()), d.Done()
	}
	if number, text, done := decode(message); number != 300 || text != "hi" || !done {
		t.Errorf("decoded %d, %q, done: %t", number, text, done)
	}
	for size := range len(message) {
		if _, _, done := decode(message[:size]); done {
			t.Errorf("the first %d bytes passed for the message", size)
		}
	}
	if _, _, done := decode(message + "\x00"); done {
		t.Error("a byte too many went unnoticed")
	}
}

func TestCountRefusesAListThatCannotFit(t *testing.T) {
	if count := wire.NewDecoder([]byte("\x02abcdef")).Count(3); count != 2 {
		t.Errorf("two items in six bytes were counted as %d", count)
	}
	d := wire.NewDecoder([]byte("\x02abcde"))
	if count := d.Count(3); count != 0 || d.Done() {
		t.Errorf("two items in five bytes were counted as %d, done: %t", count, d.Done())
	}
}
