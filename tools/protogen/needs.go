package main

import (
	"slices"

	"google.golang.org/protobuf/compiler/protogen"
)

// mayRaise reports whether a field, or one of its values, came after the first release.
func (c checks) mayRaise(f *protogen.Field) bool {
	return c.pins.ofField(f) != c.first || slices.ContainsFunc(values(f), c.isLater)
}

func (c checks) isLater(v *protogen.EnumValue) bool { return c.pins.ofValue(v) != c.first }

// needs writes a message's part of command.Needs: a function that returns the later
// of needed and the release that the message needs.
func (c checks) needs(m *protogen.Message, fields []*protogen.Field) {
	c.line("\nfunc %s(m *%s, needed %[3]s) %[3]s {", c.name("needs", m), m.GoIdent, versionPackage.Ident("Version"))
	c.line("if m == nil {\nreturn needed\n}")
	c.whenSet(fields, func(f *protogen.Field, value string) {
		if since := c.pins.ofField(f); since != c.first {
			c.line("needed = newer(needed, %s)", c.variable(since))
		}
		for _, v := range values(f) {
			if c.isLater(v) {
				c.each(f, value, func(element string) {
					c.line("if %s == %s {\nneeded = newer(needed, %s)\n}", element, v.GoIdent, c.variable(c.pins.ofValue(v)))
				})
			}
		}
		if holds(f, c.mayRaise) {
			c.each(f, value, func(element string) { c.line("needed = %s(%s, needed)", c.name("needs", f.Message), element) })
		}
	})
	c.line("return needed\n}")
}
