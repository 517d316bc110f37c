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
// panics if the field does not say, which "make generate" rules out.
func Since(field protoreflect.FieldDescriptor) version.Version {
	text, _ := proto.GetExtension(field.Options(), recordpb.E_Since).(string)
	v, err := version.Parse(text)
	if err != nil {
		panic(fmt.Sprintf("field %s has no valid \"since\" option: %v", field.FullName(), err))
	}
	return v
}
