package command

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// first is the release that every binary and every cluster can express.
var first = sync.OnceValue(func() version.Version {
	return Since(new(recordpb.Entry).ProtoReflect().Descriptor().Fields().Get(0))
})

// Since returns the release that introduced a field of package recordpb. It
// panics if the field does not say, which a test rules out.
func Since(field protoreflect.FieldDescriptor) version.Version {
	text, _ := proto.GetExtension(field.Options(), recordpb.E_Since).(string)
	v, err := version.Parse(text)
	if err != nil {
		panic(fmt.Sprintf("field %s has no valid \"since\" option: %v", field.FullName(), err))
	}
	return v
}

// isOwn reports whether something is declared in package recordpb.
func isOwn(d protoreflect.Descriptor) bool {
	return d.ParentFile().Package() == recordpb.File_format_recordpb_log_proto.Package()
}

// pin is the line that stands for a field or an enum value in a release's list.
// It holds the number and the type, so that a change to either is a new line.
type pin string

func fieldPin(f protoreflect.FieldDescriptor) pin {
	kind := f.Kind().String()
	switch {
	case f.Message() != nil:
		kind = string(f.Message().FullName())
	case f.Enum() != nil:
		kind = string(f.Enum().FullName())
	}
	if f.Cardinality() == protoreflect.Repeated {
		kind = "repeated " + kind
	}
	if oneof := f.ContainingOneof(); oneof != nil {
		kind += " in " + string(oneof.Name())
	}
	return pin(fmt.Sprintf("field %s = %d %s", f.FullName(), f.Number(), kind))
}

func valuePin(v protoreflect.EnumValueDescriptor) pin {
	return pin(fmt.Sprintf("value %s.%s = %d", v.Parent().FullName(), v.Name(), v.Number()))
}

// pins gives the release of each field of etcd's messages and of each enum value.
type pins map[pin]version.Version

//go:embed etcd/*.txt
var pinFiles embed.FS

// listed reads the embedded lists. Reading them cannot fail.
func listed() pins {
	all := pins{}
	names, _ := fs.Glob(pinFiles, "etcd/*.txt")
	for _, name := range names {
		release := version.MustParse(strings.TrimSuffix(path.Base(name), ".txt"))
		text, _ := pinFiles.ReadFile(name)
		for line := range strings.Lines(string(text)) {
			all[pin(strings.TrimSpace(line))] = release
		}
	}
	return all
}
