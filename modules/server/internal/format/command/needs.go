// Package command encodes what goes into the log, and is the gate that keeps a
// command from a cluster that cannot read it.
//
// The "since" options in package recordpb are the only source: a command needs
// the newest release among the fields that it sets.
package command

import (
	"fmt"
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

// laterField is a field that came after the first release, or that leads to
// one that did.
type laterField struct {
	field protoreflect.FieldDescriptor
	since version.Version
	below []laterField
}

// laterFields prunes Command to what can raise its needs, so that the common
// commands cost a test or two rather than a walk.
var laterFields = sync.OnceValue(func() []laterField {
	return prune(new(recordpb.Command).ProtoReflect().Descriptor())
})

func prune(message protoreflect.MessageDescriptor) (later []laterField) {
	for i := range message.Fields().Len() {
		f := laterField{field: message.Fields().Get(i)}
		f.since = Since(f.field)
		if inner := f.field.Message(); inner != nil && inner.ParentFile().Package() == message.ParentFile().Package() {
			f.below = prune(inner)
		}
		if first().Less(f.since) || len(f.below) > 0 {
			later = append(later, f)
		}
	}
	return later
}

// Needs returns the lowest release that can express c.
func Needs(c *recordpb.Command) version.Version {
	needs := first()
	raise(&needs, c.ProtoReflect(), laterFields())
	return needs
}

func raise(needs *version.Version, m protoreflect.Message, later []laterField) {
	for _, f := range later {
		if !m.Has(f.field) {
			continue
		}
		if needs.Less(f.since) {
			*needs = f.since
		}
		switch {
		case len(f.below) == 0:
		case f.field.IsList():
			list := m.Get(f.field).List()
			for i := range list.Len() {
				raise(needs, list.Get(i).Message(), f.below)
			}
		default:
			raise(needs, m.Get(f.field).Message(), f.below)
		}
	}
}
