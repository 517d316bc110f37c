package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// aliased is the one field whose bytes are not copied out of the input.
const aliased protoreflect.FullName = "rung.record.Envelope.command"

// parseAny writes the function that picks a message's parse function by its type.
func (o output) parseAny(roots []*protogen.Message) {
	o.line("\nfunc parseAny(m %s, b []byte) (generated bool, err error) {\nswitch m := m.(type) {", protoMessage)
	for _, m := range roots {
		o.line("case *%[1]s:\n*m = %[1]s{}\nreturn true, parse%[2]s(m, b, maxDepth)", m.GoIdent, m.GoIdent.GoName)
	}
	o.line("}\nreturn false, nil\n}")
}

// parse writes the function that merges an encoding into a message.
func (o output) parse(m *protogen.Message) {
	o.line("\nfunc parse%s(m *%s, b []byte, depth int) error {", m.GoIdent.GoName, m.GoIdent)
	var copied []string
	for _, f := range m.Fields {
		switch {
		case sharesCopy(f):
			copied = append(copied, f.GoName)
			o.line("var raw%s []byte", f.GoName)
		case f.Message != nil && f.Desc.IsList():
			o.line("var slab%s []%s", f.GoName, f.Message.GoIdent)
		}
	}
	o.line("r := newReader(b, depth)\nfor r.more() {\nswitch tag := r.readVarint(); tag {")
	for _, f := range m.Fields {
		o.line("case %d<<3 | %s:", f.Desc.Number(), kindOf(f).wire)
		if f.Message != nil {
			o.parseMessage(f)
		} else {
			o.parseScalar(f)
		}
		if f.Desc.IsPacked() {
			o.line("case %d<<3 | wireBytes:", f.Desc.Number())
			o.line("m.%[1]s = readPacked%[2]s(&r, m.%[1]s)", f.GoName, kindOf(f).name)
		}
	}
	o.line("default:\nr.skip(tag)\n}\n}")
	if len(copied) > 0 {
		o.line("c := copyAll(raw%s)", strings.Join(copied, ", raw"))
	}
	for _, name := range copied {
		o.line("c.assign(&m.%[1]s, raw%[1]s)", name)
	}
	o.line("return r.err\n}")
}

// sharesCopy reports whether a field's bytes go into its message's one allocation.
func sharesCopy(f *protogen.Field) bool {
	return f.Desc.Kind() == protoreflect.BytesKind && !f.Desc.IsList() && f.Oneof == nil && f.Desc.FullName() != aliased
}

func (o output) parseMessage(f *protogen.Field) {
	target := "m." + f.GoName
	switch {
	case f.Desc.IsList():
		target = fmt.Sprintf("extend(&r, tag, &m.%[1]s, &slab%[1]s)", f.GoName)
	case f.Oneof != nil:
		target = "m.Get" + f.GoName + "()"
		o.line("if %s == nil {\nwrapper, inner := newPair[%s, %s]()", target, f.GoIdent, f.Message.GoIdent)
		o.line("m.%s, wrapper.%s = wrapper, inner\n}", f.Oneof.GoName, f.GoName)
	default:
		o.line("if %[1]s == nil {\n%[1]s = new(%[2]s)\n}", target, f.Message.GoIdent)
	}
	o.line("r.check(parse%s(%s, r.readDelimited(), depth-1))", f.Message.GoIdent.GoName, target)
}

func (o output) parseScalar(f *protogen.Field) {
	k := kindOf(f)
	value := "r.read" + k.name + "()"
	switch {
	case f.Enum != nil:
		value = o.file.QualifiedGoIdent(f.Enum.GoIdent) + "(" + value + ")"
	case k.integer != "" && k.integer != "uint64":
		value = k.integer + "(" + value + ")"
	case f.Desc.FullName() == aliased:
		value = "r.readAlias()"
	}
	switch {
	case sharesCopy(f):
		o.line("raw%s = r.readDelimited()", f.GoName)
	case f.Desc.IsList():
		o.line("m.%[1]s = append(m.%[1]s, %[2]s)", f.GoName, value)
	case f.Oneof != nil:
		o.line("m.%s = &%s{%s: %s}", f.Oneof.GoName, f.GoIdent, f.GoName, value)
	default:
		o.line("m.%s = %s", f.GoName, value)
	}
}
