package main

import (
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

// mayRestrict reports whether some cluster version may not know a field or its value.
// Rung's own fields are never dropped: the gate refuses their command.
func (c checks) mayRestrict(f *protogen.Field) bool {
	return f.Enum != nil || !isOwn(f) && (f.Oneof != nil || c.pins.ofField(f) != c.first)
}

// restrict writes a message's part of command.Restrict.
func (c checks) restrict(m *protogen.Message, fields []*protogen.Field) {
	c.line("\nfunc %s(m *%s, cluster %s) error {", c.name("restrict", m), m.GoIdent, versionPackage.Ident("Version"))
	c.line("if m == nil {\nreturn nil\n}")
	for _, oneof := range m.Oneofs {
		if !isOwn(oneof.Fields[0]) {
			c.refuseOtherCases(oneof)
		}
	}
	c.whenSet(fields, func(f *protogen.Field, value string) {
		if since := c.pins.ofField(f); since != c.first && !isOwn(f) {
			c.line("if cluster.Less(%s) {", c.variable(since))
			if f.Oneof != nil {
				c.line("return unknownCase(%q, cluster)", f.Desc.FullName())
			} else {
				c.line("%s = %s", value, zero(f))
			}
			c.line("}")
		}
		switch {
		case f.Enum != nil:
			c.each(f, value, func(element string) { c.refuseOtherValues(f, element) })
		case holds(f, c.mayRestrict):
			c.each(f, value, func(element string) {
				c.line("if err := %s(%s, cluster); err != nil {\nreturn err\n}", c.name("restrict", f.Message), element)
			})
		}
	})
	c.line("return nil\n}")
}

// refuseOtherCases is for a program that embeds the server with a newer API of etcd's.
func (c checks) refuseOtherCases(oneof *protogen.Oneof) {
	cases := []string{"nil"}
	for _, f := range oneof.Fields {
		cases = append(cases, "*"+c.file.QualifiedGoIdent(f.GoIdent))
	}
	c.line("switch m.%s.(type) {\ncase %s:", oneof.GoName, strings.Join(cases, ", "))
	c.line("default:\nreturn unknownCase(%q, cluster)\n}", "this case of "+oneof.Desc.FullName())
}

func (c checks) refuseOtherValues(f *protogen.Field, value string) {
	c.line("switch {")
	for _, v := range f.Enum.Values {
		// A zero that is not encoded needs no release. A field that was just dropped has it.
		if since := c.pins.ofValue(v); since == c.first || v.Desc.Number() == 0 && f.Oneof == nil && !f.Desc.IsList() {
			c.line("case %s == %s:", value, v.GoIdent)
		} else {
			c.line("case %s == %s && !cluster.Less(%s):", value, v.GoIdent, c.variable(since))
		}
	}
	c.line("default:\nreturn unknownValue(int32(%s), %q, cluster)\n}", value, f.Desc.FullName())
}
