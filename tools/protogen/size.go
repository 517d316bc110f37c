package main

import (
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/encoding/protowire"
)

// sizeAny writes the function that picks a message's size function by its type.
func (o output) sizeAny(roots []*protogen.Message) {
	o.line("\nfunc sizeAny(m %s) (size int, generated bool) {\nswitch m := m.(type) {", protoMessage)
	for _, m := range roots {
		o.line("case *%s:\nreturn size%s(m), true", m.GoIdent, m.GoIdent.GoName)
	}
	o.line("}\nreturn 0, false\n}")
}

// size writes the function that gives the length of a message's encoding.
func (o output) size(m *protogen.Message) {
	o.line("\nfunc size%s(m *%s) (n int) {\nif m == nil {\nreturn 0\n}", m.GoIdent.GoName, m.GoIdent)
	o.whenSet(m.Fields, func(f *protogen.Field, value string) {
		tag := protowire.SizeTag(f.Desc.Number())
		if f.Desc.IsPacked() {
			o.line("n += %d + sizePacked%s(%s)", tag, kindOf(f).name, value)
			return
		}
		o.each(f, value, func(element string) {
			if f.Message != nil {
				o.line("n += %d + sizeDelimited(size%s(%s))", tag, f.Message.GoIdent.GoName, element)
			} else {
				o.line("n += %d + size%s(%s)", tag, kindOf(f).name, element)
			}
		})
	})
	o.line("return n\n}")
}
