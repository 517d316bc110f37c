package main

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/compiler/protogen"
)

// writeAny writes the function that picks a message's write function by its type.
func (o output) writeAny(roots []*protogen.Message) {
	o.line("\nfunc writeAny(w *writer, m %s) (generated bool) {\nswitch m := m.(type) {", protoMessage)
	for _, m := range roots {
		o.line("case *%s:\nwrite%s(w, m)", m.GoIdent, m.GoIdent.GoName)
	}
	o.line("default:\nreturn false\n}\nreturn true\n}")
}

// write writes the function that encodes a message, from its last byte to its first.
func (o output) write(m *protogen.Message) {
	o.line("\nfunc write%s(w *writer, m *%s) {\nif m == nil {\nreturn\n}", m.GoIdent.GoName, m.GoIdent)
	fields := slices.SortedFunc(slices.Values(m.Fields), wireOrder)
	slices.Reverse(fields)
	o.whenSet(fields, func(f *protogen.Field, value string) {
		switch {
		case f.Desc.IsPacked():
			o.line("writePacked%s(w, %d, %s)", kindOf(f).name, f.Desc.Number(), value)
		case f.Desc.IsList():
			o.line("for i := len(%s) - 1; i >= 0; i-- {", value)
			o.writeValue(f, value+"[i]")
			o.line("}")
		default:
			o.writeValue(f, value)
		}
	})
	o.line("}")
}

func (o output) writeValue(f *protogen.Field, value string) {
	switch k := kindOf(f); {
	case f.Message != nil:
		o.line("end := w.at\nwrite%s(w, %s)\nw.delimit(%d, end)", f.Message.GoIdent.GoName, value, f.Desc.Number())
	case k.integer != "" || f.Enum != nil:
		o.line("w.put%s(%d, uint64(%s))", k.name, f.Desc.Number(), value)
	default:
		o.line("w.put%s(%d, %s)", k.name, f.Desc.Number(), value)
	}
}

// wireOrder is the order in which the protobuf runtime encodes fields: by number,
// but with the oneofs last.
func wireOrder(a, b *protogen.Field) int {
	oneof := func(f *protogen.Field) int {
		if f.Oneof == nil {
			return -1
		}
		return f.Oneof.Desc.Index()
	}
	return cmp.Or(cmp.Compare(oneof(a), oneof(b)), cmp.Compare(a.Desc.Number(), b.Desc.Number()))
}
