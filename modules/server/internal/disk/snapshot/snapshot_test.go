package snapshot

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
)

const items, later, local backend.Table = 0, 1, 2

var v1, v2 = version.MustParse("1.0"), version.MustParse("2.0")

var declared = must(schema.New(local,
	schema.Table{ID: items, Name: "items", Since: v1, Fields: []schema.Field{{
		Name: "flourish", Since: v2,
		Down: func(_, row []byte) ([]byte, bool, error) {
			plain, had := bytes.CutSuffix(row, []byte("!"))
			return plain, had, nil
		},
	}}},
	schema.Table{ID: later, Name: "later", Since: v2},
	schema.Table{ID: local, Name: "local", Since: v1, Local: true},
))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type address struct {
	table backend.Table
	key   string
}

type rows map[address]string

var small = rows{{items, "a"}: "one!", {items, "b"}: "", {later, "a"}: "two", {local, "a"}: "mine"}

func send(w io.Writer, content rows, at version.Version) (int64, error) {
	b := must(backendtest.New().Batch())
	defer b.Discard()
	for a, value := range content {
		must(0, b.Put(a.table, []byte(a.key), []byte(value)))
	}
	return Write(w, b, declared, at)
}

func encode(content rows, at version.Version) []byte {
	var stream bytes.Buffer
	if n := must(send(&stream, content, at)); n != int64(stream.Len()) {
		panic(fmt.Sprintf("Write counted %d of %d bytes", n, stream.Len()))
	}
	return stream.Bytes()
}

// receive returns only what is durable.
func receive(stream io.Reader, binary version.Version) (rows, error) {
	r, err := Open(stream, binary)
	if err != nil {
		return nil, err
	}
	be := backendtest.New()
	if err := r.CopyTo(be, declared); err != nil {
		return nil, err
	}
	view, got := must(be.Crash().View()), rows{}
	for _, t := range declared.Tables() {
		c := view.Cursor(t.ID, nil, nil)
		for c.Next() {
			got[address{t.ID, string(c.Key())}] = string(c.Value())
		}
		must(0, c.Close())
	}
	return got, view.Close()
}

func TestRowsTakeTheFormOfTheStamp(t *testing.T) {
	for at, want := range map[version.Version]rows{
		v2: {{items, "a"}: "one!", {items, "b"}: "", {later, "a"}: "two"},
		v1: {{items, "a"}: "one", {items, "b"}: ""},
	} {
		if got, err := receive(bytes.NewReader(encode(small, at)), at); err != nil || !maps.Equal(got, want) {
			t.Errorf("at %s: %v, %v", at, got, err)
		}
	}
}

func TestShippedStreamNeverChanges(t *testing.T) {
	const shipped = "52554e47534e415000000005cdf9e4a9322e302e30000000135fc91d15000104616f6e6521000100620101036174776f00000000f15c955f"
	if got := hex.EncodeToString(encode(small, v2)); got != shipped {
		t.Errorf("the stream is encoded as %s", got)
	}
}

func TestLargeStateAndNothingPastTheEnd(t *testing.T) {
	large := rows{{later, strings.Repeat("k", backend.MaxKeySize)}: strings.Repeat("v", batchBytes+maxChunk)}
	for i := range 2 * batchRows {
		large[address{items, fmt.Sprint(i)}] = fmt.Sprint(-i)
	}
	stream := bytes.NewBuffer(append(encode(large, v2), "next message"...))
	if got, err := receive(stream, v2); err != nil || !maps.Equal(got, large) {
		t.Fatalf("got %d of %d rows, %v", len(got), len(large), err)
	}
	if stream.String() != "next message" {
		t.Fatalf("the reader left %q", stream)
	}
}

func TestNewerStampIsRefused(t *testing.T) {
	_, err := Open(bytes.NewReader(encode(small, v2)), v1)
	if !errors.Is(err, ErrTooNew) || !strings.Contains(err.Error(), "2.0.0 and this binary is release 1.0.0") {
		t.Fatal(err)
	}
}

func TestEveryCutAndFlipIsCaught(t *testing.T) {
	stream := encode(small, v2)
	for i := range stream {
		flipped := bytes.Clone(stream)
		flipped[i] ^= 1
		for what, bad := range map[string][]byte{"cut": stream[:i], "flip": flipped} {
			if _, err := receive(bytes.NewReader(bad), v2); !errors.Is(err, ErrDamaged) {
				t.Errorf("%s at %d: %v", what, i, err)
			}
		}
	}
	header := len(magic) + headerSize + len(v2.String())
	lost := append(stream[:header:header], stream[len(stream)-headerSize:]...)
	if _, err := receive(bytes.NewReader(lost), v2); !errors.Is(err, ErrDamaged) {
		t.Errorf("a lost chunk: %v", err)
	}
}

// frame gives any bytes valid checksums.
func frame(at version.Version, body []byte) io.Reader {
	var stream bytes.Buffer
	out := newChunkWriter(&stream)
	out.append([]byte(at.String()))
	out.flush()
	out.append(body)
	out.end()
	return &stream
}

var wrongRows = map[string]string{
	"local table":    "\x02\x01\x00k",
	"later table":    "\x01\x01\x00k",
	"empty key":      "\x00\x00\x00",
	"repeated key":   "\x00\x01\x00k\x00\x01\x00k",
	"false length":   "\x00\x01\xff\xff\xff\xff\x07k",
	"endless length": "\x00\xff\xff\xff\xff\xff\xff",
}

func TestWrongRowsAreRefused(t *testing.T) {
	for name, body := range wrongRows {
		if _, err := receive(frame(v1, []byte(body)), v2); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWriteReportsABrokenConnection(t *testing.T) {
	r, w := io.Pipe()
	must(0, r.Close())
	if _, err := send(w, small, v2); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatal(err)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(encode(small, v2))
	for _, body := range wrongRows {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, stream := range []io.Reader{bytes.NewReader(data), frame(v2, data)} {
			got, err := receive(stream, v2)
			if err != nil {
				if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrTooNew) {
					t.Fatal(err)
				}
				continue
			}
			if again, err := receive(bytes.NewReader(encode(got, v2)), v2); err != nil || !maps.Equal(got, again) {
				t.Fatalf("accepted rows do not survive another trip: %v", err)
			}
		}
	})
}

func TestAPartialCopyLacksTheFirstRow(t *testing.T) {
	large := strings.Repeat("x", batchBytes)
	stream := encode(rows{{items, "a"}: "progress", {items, "b"}: large, {items, "c"}: large}, v2)
	be := backendtest.New()
	if err := must(Open(bytes.NewReader(stream[:len(stream)-maxChunk]), v2)).CopyTo(be, declared); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	view := must(be.View())
	defer func() { must(0, view.Close()) }()
	for key, want := range map[string]bool{"a": false, "b": true} {
		if _, found, err := view.Get(items, []byte(key)); err != nil || found != want {
			t.Errorf("row %s: %t, %v", key, found, err)
		}
	}
}
