package main

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

const (
	pinFolder = "format/command/etcd"
	// pretendedFolder moves some pins to a later release. The checks that are
	// generated from it test what the real pins do not yet call for.
	pretendedFolder = "format/command/testdata"
)

var versionPackage = protogen.GoImportPath("github.com/rungkv/rung/modules/core/version")

// checks is one file of version checks.
type checks struct {
	output
	pins pins
	// first is the release that every cluster can express.
	first release
	// suffix ends every name that the file declares.
	suffix string
	// variables holds the name of each release that the code has used.
	variables map[release]string
}

// generateChecks writes the generated files of format/command.
func generateChecks(plugin *protogen.Plugin, root fs.FS) error {
	listed, err := readPins(root, pinFolder)
	if err != nil {
		return err
	}
	if err := listed.checkComplete(plugin); err != nil {
		return err
	}
	pretended, err := readPins(root, pinFolder, pretendedFolder)
	if err != nil {
		return err
	}
	found, err := find(plugin, "rung.record.Entry", "rung.record.Command", "etcdserverpb.TxnRequest")
	if err != nil {
		return err
	}
	first, command, txn := listed.ofField(found[0].Fields[0]), found[1], found[2]
	checks{output: newOutput(plugin, "format/command/fields.gen.go"), pins: listed, first: first}.cover(command)
	checks{output: newOutput(plugin, "format/command/pretended.gen_test.go"), pins: pretended, first: first, suffix: "Pretended"}.cover(txn)
	return nil
}

// cover writes the checks of root, and of those messages in it that need any.
func (c checks) cover(root *protogen.Message) {
	c.variables = map[release]string{}
	for _, m := range reachable(root) {
		if fields := leadingTo(m, c.mayRestrict); len(fields) > 0 {
			c.restrict(m, fields)
		}
		if fields := leadingTo(m, c.mayRaise); len(fields) > 0 {
			c.needs(m, fields)
		}
	}
	c.line("\nvar (")
	for _, r := range slices.Sorted(maps.Keys(c.variables)) {
		c.line("%s = %s(%q)", c.variables[r], versionPackage.Ident("MustParse"), r)
	}
	c.line(")")
}

// variable returns the name of the variable that holds a release.
func (c checks) variable(r release) string {
	c.variables[r] = "v" + strings.ReplaceAll(string(r), ".", "_") + c.suffix
	return c.variables[r]
}

// name returns the name of a message's function.
func (c checks) name(verb string, m *protogen.Message) string {
	return verb + m.GoIdent.GoName + c.suffix
}

// leadingTo returns the fields of m that are wanted, or can hold one that is.
func leadingTo(m *protogen.Message, wanted func(*protogen.Field) bool) []*protogen.Field {
	return slices.DeleteFunc(slices.Clone(m.Fields), func(f *protogen.Field) bool { return !wanted(f) && !holds(f, wanted) })
}

func holds(f *protogen.Field, wanted func(*protogen.Field) bool) bool {
	return f.Message != nil && slices.ContainsFunc(reachableFields(f.Message), wanted)
}
