package migration_test

import (
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md, and write the golden files that are missing or belong to the open release")

// fieldsOf lists the fields of messages and of those declared inside them.
func fieldsOf(messages protoreflect.MessageDescriptors) (fields []protoreflect.FieldDescriptor) {
	for i := range messages.Len() {
		m := messages.Get(i)
		for j := range m.Fields().Len() {
			fields = append(fields, m.Fields().Get(j))
		}
		fields = append(fields, fieldsOf(m.Messages())...)
	}
	return fields
}

func recordFields() (fields []protoreflect.FieldDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage(recordpb.File_format_recordpb_log_proto.Package(), func(f protoreflect.FileDescriptor) bool {
		fields = append(fields, fieldsOf(f.Messages())...)
		return true
	})
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int {
		return strings.Compare(string(a.FullName()), string(b.FullName()))
	})
	return fields
}

func annotation(f protoreflect.FieldDescriptor) (version.Version, error) {
	text, _ := proto.GetExtension(f.Options(), recordpb.E_Since).(string)
	v, err := version.Parse(text)
	if err != nil || !release.All().Has(v) {
		return v, fmt.Errorf("%s needs [(since) = \"X.Y.Z\"] with a release of the catalogue, and has %q", f.FullName(), text)
	}
	return v, nil
}

func TestEverythingIsAnnotated(t *testing.T) {
	for _, f := range recordFields() {
		if _, err := annotation(f); err != nil {
			t.Error(err)
		}
	}
	for _, table := range migration.Schema().Tables() {
		if !release.All().Has(table.Since) || table.Holds == "" || len(table.Fields) == 0 {
			t.Errorf("table %s needs a release of the catalogue, a description and its fields", table.Name)
		}
		for _, f := range table.Fields {
			if !release.All().Has(f.Since) {
				t.Errorf("%s.%s came in %s, which is not a release", table.Name, f.Name, f.Since)
			}
		}
	}
}

func TestAMissingAnnotationIsNoticed(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(recordpb.File_format_recordpb_progress_proto)
	file.MessageType[0].Field[0].Options = nil
	planted, err := protodesc.NewFile(file, protoregistry.GlobalFiles)
	statetest.Check(t, err)
	if _, err := annotation(fieldsOf(planted.Messages())[0]); err == nil {
		t.Fatal("a field without its option passed")
	}
}

func typeName(f protoreflect.FieldDescriptor) string {
	name := f.Kind().String()
	if m := f.Message(); m != nil {
		name = strings.TrimPrefix(string(m.FullName()), string(f.ParentFile().Package())+".")
	}
	if f.IsList() {
		return "repeated " + name
	}
	return name
}

// formats lists what a release declares, and the bytes that it writes.
func formats(t *testing.T, at version.Version) (lines []string) {
	for _, f := range recordFields() {
		if since, _ := annotation(f); since == at {
			lines = append(lines, fmt.Sprintf("field %s = %d %s", f.FullName(), f.Number(), typeName(f)))
		}
	}
	for _, table := range migration.Schema().Tables() {
		for _, f := range table.Fields {
			if f.Since == at {
				lines = append(lines, fmt.Sprintf("stored %d %s.%s", table.ID, table.Name, f.Name))
			}
		}
	}

	m := statetest.Found(t, at)
	m.Populate()
	if m.Members.Enabled(release.RevisionGaps) {
		first := statetest.Put("after a gap", "")
		first.JumpTo = 1000
		m.Jump(first.JumpTo)
		m.Apply(first)
	}
	m.Apply(&recordpb.Command{Op: &recordpb.Command_Alarm{Alarm: &pb.AlarmRequest{
		Action: pb.AlarmRequest_ACTIVATE, MemberID: 5, Alarm: pb.AlarmType_NOSPACE,
	}}})
	bounds := m.Log.Bounds()
	records, err := m.Log.Records(bounds.Base+1, bounds.Last+1, 1<<20)
	statetest.Check(t, err)
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("entry %d %x", r.Index, r.Data))
	}
	m.Read(func(view backend.View) {
		for _, table := range migration.Schema().Tables() {
			rows := view.Cursor(table.ID, nil, nil)
			for rows.Next() {
				value, note := rows.Value(), ""
				// The compressor's choices differ between processors.
				if table.ID == tables.History && mvcc.IsCompressed(value) {
					value, _, err = mvcc.Decompress(value)
					statetest.Check(t, err)
					note = " once decompressed"
				}
				lines = append(lines, fmt.Sprintf("row %s %x=%x%s", table.Name, rows.Key(), value, note))
			}
			statetest.Check(t, rows.Close())
		}
	})
	return lines
}

// A failure here means that released binaries and this one disagree about a
// format. The change belongs in a new release, which gets a file of its own.
// Only the file of a release that is still open may be written again, by -update.
func TestShippedFormatsNeverChange(t *testing.T) {
	for _, r := range release.All().Releases() {
		t.Run(r.Version.String(), func(t *testing.T) {
			got, path := formats(t, r.Version), filepath.Join("testdata", r.Version.String()+".txt")
			shipped, err := os.ReadFile(path)
			if (r.Open || errors.Is(err, fs.ErrNotExist)) && *update {
				shipped = []byte(strings.Join(got, "\n") + "\n")
				err = os.WriteFile(path, shipped, 0o600)
			}
			statetest.Check(t, err)
			statetest.Equal(t, got, strings.Split(strings.TrimSpace(string(shipped)), "\n"))
		})
	}
}

func TestShippedCompressedRowStillReads(t *testing.T) {
	row, err := hex.DecodeString("010106007800000000036269677814616761696e201106150062")
	statetest.Check(t, err)
	plain, changed, err := migration.Schema().Lower(tables.History, release.All().Base())(nil, row)
	if err != nil || !changed || !strings.HasSuffix(string(plain), "big"+statetest.Compressible) {
		t.Fatalf("got %q, %v", plain, err)
	}
}
