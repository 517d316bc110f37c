package main

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
	"testing/fstest"
)

var server = os.DirFS("../../modules/server/internal")

func TestTheGeneratedFilesAreCurrent(t *testing.T) {
	files, err := generate(server)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if found, _ := fs.ReadFile(server, file.GetName()); string(found) != file.GetContent() {
			t.Errorf(`%s is out of date; run "make generate"`, file.GetName())
		}
	}
}

// edited returns the generator's input, with one replacement in one file.
func edited(t *testing.T, file, old, replacement string) fs.FS {
	input := fstest.MapFS{}
	err := fs.WalkDir(server, "format", func(name string, _ fs.DirEntry, err error) error {
		if ext := path.Ext(name); ext == ".proto" || ext == ".txt" {
			input[name] = new(fstest.MapFile)
			input[name].Data, err = fs.ReadFile(server, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	input[file].Data = []byte(strings.Replace(string(input[file].Data), old, replacement, 1))
	return input
}

func expectRefusal(t *testing.T, input fs.FS, want string) {
	t.Helper()
	if _, err := generate(input); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestAFieldThatTheCodecCannotEncodeIsRefused(t *testing.T) {
	for _, kind := range []string{"double", "map<string, string>", "optional int64", "repeated bool"} {
		field := kind + ` planted = 99 [(since) = "3.4.0"];`
		input := edited(t, "format/recordpb/log.proto", "message Command {", "message Command {"+field)
		expectRefusal(t, input, "rung.record.Command.planted: tools/protogen cannot encode")
	}
}

func TestAFieldOrValueWithNoReleaseIsRefused(t *testing.T) {
	for _, tc := range []struct{ file, after, field, want string }{
		{"log", "message Command {", `bool planted = 99;`, "Command.planted has no release"},
		{"log", "message Command {", `bool planted = 99 [(since) = "soon"];`, "Command.planted has no release"},
		{"lease", "message Lease {", `bool planted = 99;`, "Lease.planted has no release"},
		{"log", "message Command {", `etcdserverpb.MoveLeaderRequest planted = 99 [(since) = "3.4.0"];`,
			"field etcdserverpb.MoveLeaderRequest.targetID = 1 uint64"},
	} {
		expectRefusal(t, edited(t, "format/recordpb/"+tc.file+".proto", tc.after, tc.after+tc.field), tc.want)
	}
	for _, pin := range []string{"field etcdserverpb.PutRequest.prev_kv = 4 bool", "value etcdserverpb.AlarmType.CORRUPT = 2"} {
		expectRefusal(t, edited(t, pinFolder+"/3.4.0.txt", pin+"\n", ""), pin)
	}
}
