package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// firstWithGaps is the release before which a restore compacts at the end of a gap.
var firstWithGaps = version.MustParse("3.7.200")

func TestContinuousBackups(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a real server")
	}
	for i, row := range admin.Releases().Releases() {
		for j, s := range root.samples() {
			t.Run(filepath.Base(s.archive)+"/on "+row.Version.String(), func(t *testing.T) {
				t.Parallel()
				// Over all releases, each sample meets each backend.
				trySample(t, s, fixture{release: row.Version, backend: []string{"bbolt", "pebble"}[(i+j)%2], consensus: "etcdraft"})
			})
		}
	}
}

func trySample(t *testing.T, s sample, f fixture) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	unpacked := t.TempDir()
	must(t, unpack(s.archive, unpacked))
	binary, err := root.binary(f.release)
	must(t, err)
	c, m, err := newCluster(f, binary, t.TempDir(), founderAlone)
	must(t, err)
	defer func() { must(t, c.Close()) }()
	url, key := storeURL(unpacked), s.keyFlag(unpacked)
	must(t, errOf(offline(ctx, m, "backup", "verify", url, key)))

	var want contents
	for _, point := range []string{revisionPoint, timePoint, endPoint} {
		want, err = readContents(filepath.Join(unpacked, point+".txt"))
		must(t, err)
		must(t, errOf(offline(ctx, m, slices.Concat([]string{"snapshot", "restore", url, key, "--data-dir=" + m.DataDir(),
			"--backend=" + f.backend, "--consensus=" + f.consensus, "--bump-revision=0"}, want[targetSection], identity)...)))
		must(t, m.Restart(ctx))
		seen, err := observePoint(ctx, m)
		must(t, err)
		if want = want.without(targetSection); f.release.Less(firstWithGaps) {
			want = want.without(beforeGapSection, authRevisionSection)
		}
		if err := want.compare(seen); err != nil {
			t.Errorf("at the %s: %v", point, err)
		}
		m.Kill()
		must(t, m.Wipe())
	}

	output, err := offline(ctx, m, "backup", "list", url, "-w", "json")
	must(t, err)
	var list struct {
		Default   int
		Timelines []struct {
			Newest    admin.BackupPoint
			Snapshots []admin.BackupPoint
			Keys      []string
			Damage    string
		}
	}
	must(t, json.Unmarshal([]byte(output), &list))
	if list.Default != 1 || len(list.Timelines) != 1 {
		t.Fatalf("the list is %s", output)
	}
	if l := list.Timelines[0]; len(l.Snapshots) != 2 || (len(l.Keys) == 2) != s.encrypted || l.Damage != "" ||
		!strings.HasSuffix(want[keysSection][0], fmt.Sprint(" at revision ", l.Newest.Revision)) {
		t.Errorf("the list is %s, and the end has %s", output, want[keysSection][0])
	}
}

// This uses no code of Rung's, but only what the format's documentation says.
func TestAContinuousBackupOpensWithAgeAndZstd(t *testing.T) {
	for _, s := range root.samples() {
		unpacked := t.TempDir()
		must(t, unpack(s.archive, unpacked))
		var keys []age.Identity
		if s.encrypted {
			text, err := os.ReadFile(filepath.Join(unpacked, keyEntry))
			must(t, err)
			keys, err = age.ParseIdentities(bytes.NewReader(text))
			must(t, err)
		}
		parts, err := filepath.Glob(filepath.Join(unpacked, storeEntry, "*", "parts", "*", "*"))
		must(t, err)
		segments, err := filepath.Glob(filepath.Join(unpacked, storeEntry, "*", "segments", "*", "*"))
		must(t, err)
		kinds, values := map[byte]bool{}, map[string]string{}
		for _, path := range slices.Concat(parts, segments) {
			readRecords(t, openBody(t, path, keys), func(kind byte, texts []string) {
				if kinds[kind] = true; kind == 1 {
					values[texts[0]] = texts[1]
				}
			})
		}
		if len(kinds) != len(recordFields) || values["base/leased"] != "kept" || values[lastKey] != "acknowledged" {
			t.Errorf("%s has records of the kinds %v, and the values %.40q", s.archive, slices.Sorted(maps.Keys(kinds)), values)
		}
	}
}

func openBody(t *testing.T, path string, keys []age.Identity) []byte {
	file, err := os.ReadFile(path)
	must(t, err)
	lines := bytes.SplitAfterN(file, []byte("\n"), 4)
	if digest := sha256.Sum256(slices.Concat(lines[:2]...)); string(lines[0]) != "rung-backup 1\n" || !json.Valid(lines[1]) ||
		!bytes.HasPrefix(lines[2], fmt.Appendf(nil, "%x ", digest)) {
		t.Fatalf("%s begins with %q", path, lines[:3])
	}
	var body io.Reader = bytes.NewReader(lines[3])
	if len(keys) > 0 {
		body, err = age.Decrypt(body, keys...)
		must(t, err)
	}
	decompressor, err := zstd.NewReader(body)
	must(t, err)
	defer decompressor.Close()
	records, err := io.ReadAll(decompressor)
	must(t, err)
	return records
}

// recordFields spells each kind of record: n is a number, b is bytes, and l is a counted list of bytes.
var recordFields = map[byte]string{1: "nnbnnnb", 2: "nnb", 3: "nnn", 4: "nn", 5: "n", 6: "", 7: "nnllll", 8: ""}

func readRecords(t *testing.T, records []byte, visit func(kind byte, texts []string)) {
	r := bytes.NewBuffer(records)
	number := func() int {
		n, err := binary.ReadUvarint(r)
		must(t, err)
		return int(n)
	}
	for r.Len() > 0 {
		kind := r.Next(1)[0]
		fields, known := recordFields[kind]
		if !known {
			t.Fatalf("a record has the kind %d", kind)
		}
		var texts []string
		for _, field := range fields {
			switch n := number(); field {
			case 'b':
				texts = append(texts, string(r.Next(n)))
			case 'l':
				for range n {
					r.Next(number())
				}
			}
		}
		visit(kind, texts)
	}
}
