package command

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// This file works out by reflection what the generated checks must do. It reads the
// pins and the descriptors that are built today, and shares no code with the generator.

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

//go:embed etcd/*.txt testdata/*.txt
var pinFiles embed.FS

// listed reads the lists in the folders. The last to list a pin decides.
func listed(folders ...string) pins {
	all := pins{}
	for _, folder := range folders {
		names, _ := fs.Glob(pinFiles, folder+"/*.txt")
		for _, name := range names {
			release := version.MustParse(strings.TrimSuffix(path.Base(name), ".txt"))
			text, _ := pinFiles.ReadFile(name)
			for line := range strings.Lines(string(text)) {
				all[pin(strings.TrimSpace(line))] = release
			}
		}
	}
	return all
}

func (p pins) ofField(f protoreflect.FieldDescriptor) version.Version {
	if isOwn(f) {
		return Since(f)
	}
	return p[fieldPin(f)]
}

func (p pins) ofValue(f protoreflect.FieldDescriptor, v protoreflect.Value) version.Version {
	if declared := f.Enum().Values().ByNumber(v.Enum()); declared != nil {
		return p[valuePin(declared)]
	}
	return version.Version{}
}

// walk calls visit for each value in m, at any depth, in the order of declaration.
// It does not enter a field that visit has cleared.
func walk(m protoreflect.Message, visit func(protoreflect.Message, protoreflect.FieldDescriptor, protoreflect.Value)) {
	for i := range m.Descriptor().Fields().Len() {
		f := m.Descriptor().Fields().Get(i)
		for j := 0; m.Has(f) && (j == 0 || f.IsList() && j < m.Get(f).List().Len()); j++ {
			v := m.Get(f)
			if f.IsList() {
				v = v.List().Get(j)
			}
			if visit(m, f, v); f.Message() != nil && m.Has(f) {
				walk(v.Message(), visit)
			}
		}
	}
}

func (p pins) restrict(root protoreflect.Message, cluster version.Version) (refusal error) {
	unknown := func(since version.Version) bool { return since.IsZero() || cluster.Less(since) }
	walk(root, func(m protoreflect.Message, f protoreflect.FieldDescriptor, v protoreflect.Value) {
		switch later := !isOwn(f) && unknown(p.ofField(f)); {
		case refusal != nil:
		case later && f.ContainingOneof() != nil:
			refusal = unknownCase(string(f.FullName()), cluster)
		case later:
			m.Clear(f)
		case f.Enum() != nil && unknown(p.ofValue(f, v)):
			refusal = unknownValue(int32(v.Enum()), string(f.FullName()), cluster)
		}
	})
	return refusal
}

func (p pins) needs(root protoreflect.Message) version.Version {
	needed := first()
	walk(root, func(_ protoreflect.Message, f protoreflect.FieldDescriptor, v protoreflect.Value) {
		if needed = newer(needed, p.ofField(f)); f.Enum() != nil {
			needed = newer(needed, p.ofValue(f, v))
		}
	})
	return needed
}
