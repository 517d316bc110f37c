// Package formattest makes protocol buffers from their descriptors, so that a test
// covers a new field with no change.
package formattest

import (
	"math/rand/v2"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Samples returns messages of like's type. First, for each field at any depth, comes one
// that sets only that field: for an enum, to each value and to an undeclared one.
// Then come n random ones. They are the same at every call.
func Samples(like proto.Message, n int) []proto.Message {
	random := rand.New(rand.NewPCG(1, 2))
	var samples []proto.Message
	for _, m := range singles(like.ProtoReflect(), nil) {
		samples = append(samples, m.Interface())
	}
	for range n {
		m := like.ProtoReflect().New()
		fill(random, m, 6)
		samples = append(samples, m.Interface())
	}
	return samples
}

// singles does not look into a message whose type is among those around it.
func singles(like protoreflect.Message, around []protoreflect.FullName) []protoreflect.Message {
	all, d := []protoreflect.Message{like.New()}, like.Descriptor()
	if slices.Contains(around, d.FullName()) {
		return all
	}
	for i := range d.Fields().Len() {
		f := d.Fields().Get(i)
		var values []protoreflect.Value
		switch {
		case f.Message() != nil:
			for _, inner := range singles(newInner(like, f), append(around, d.FullName())) {
				values = append(values, protoreflect.ValueOfMessage(inner))
			}
		case f.Enum() != nil:
			for j := range f.Enum().Values().Len() {
				values = append(values, protoreflect.ValueOfEnum(f.Enum().Values().Get(j).Number()))
			}
			values = append(values, protoreflect.ValueOfEnum(-1))
		default:
			values = append(values, scalar(f, 0), scalar(f, 1))
		}
		for _, v := range values {
			m := like.New()
			add(m, f, v)
			all = append(all, m)
		}
	}
	return all
}

func fill(random *rand.Rand, m protoreflect.Message, depth int) {
	fields := m.Descriptor().Fields()
	for range random.IntN(2*fields.Len() + 1) {
		switch f := fields.Get(random.IntN(fields.Len())); {
		case f.Enum() != nil:
			add(m, f, protoreflect.ValueOfEnum(f.Enum().Values().Get(random.IntN(f.Enum().Values().Len())).Number()))
		case f.Message() == nil:
			add(m, f, scalar(f, random.Uint64()>>random.IntN(65)))
		case depth > 0:
			inner := newInner(m, f)
			fill(random, inner, depth-1)
			add(m, f, protoreflect.ValueOfMessage(inner))
		}
	}
}

func newInner(m protoreflect.Message, f protoreflect.FieldDescriptor) protoreflect.Message {
	if f.IsList() {
		return m.NewField(f).List().NewElement().Message()
	}
	return m.NewField(f).Message()
}

func add(m protoreflect.Message, f protoreflect.FieldDescriptor, v protoreflect.Value) {
	if f.IsList() {
		m.Mutable(f).List().Append(v)
	} else {
		m.Set(f, v)
	}
}

// scalar makes a value for f out of n. Only 0 is sure to give the zero value, and 1 another.
func scalar(f protoreflect.FieldDescriptor, n uint64) protoreflect.Value {
	text := strings.Repeat(string(rune('a'+n%200)), int(n%131))
	switch f.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(n%2 == 1)
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(text)
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(text))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOfInt32(int32(n))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(uint32(n))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return protoreflect.ValueOfInt64(int64(n))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOfUint64(n)
	}
	panic("formattest makes no value of the type " + f.Kind().String())
}
