package main

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const ownPackage protoreflect.FullName = "rung.record"

// release is a version such as "3.5.0".
type release string

var releasePattern = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

func (r release) valid() bool { return releasePattern.MatchString(string(r)) }

// pins gives the release of each line in the lists of etcd's fields and of enum values.
type pins map[string]release

// readPins reads each RELEASE.txt in the folders. The last to list a line decides.
func readPins(root fs.FS, folders ...string) (pins, error) {
	all := pins{}
	for _, folder := range folders {
		names, err := fs.Glob(root, path.Join(folder, "*.txt"))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			text, err := fs.ReadFile(root, name)
			if err != nil {
				return nil, err
			}
			for line := range strings.Lines(string(text)) {
				all[strings.TrimSpace(line)] = release(strings.TrimSuffix(path.Base(name), ".txt"))
			}
		}
	}
	return all, nil
}

// ofField returns the release that introduced a field, or "".
func (p pins) ofField(f *protogen.Field) (since release) {
	if !isOwn(f) {
		return p[fieldPin(f)]
	}
	for option, value := range f.Desc.Options().ProtoReflect().Range {
		if option.FullName() == ownPackage.Append("since") {
			since = release(value.String())
		}
	}
	return since
}

// ofValue returns the release that introduced an enum value, or "".
func (p pins) ofValue(v *protogen.EnumValue) release { return p[valuePin(v)] }

// checkComplete refuses a field or an enum value that can reach the log or a table
// and has no release.
func (p pins) checkComplete(plugin *protogen.Plugin) error {
	var own []*protogen.Message
	for _, file := range plugin.Files {
		if file.Desc.Package() == ownPackage {
			own = append(own, file.Messages...)
		}
	}
	var unlisted []string
	for _, f := range reachableFields(own...) {
		if !p.ofField(f).valid() {
			if isOwn(f) {
				return fmt.Errorf(`%s has no release; give it an option like [(since) = "3.7.0"]`, f.Desc.FullName())
			}
			unlisted = append(unlisted, fieldPin(f))
		}
		for _, v := range values(f) {
			if !p.ofValue(v).valid() {
				unlisted = append(unlisted, valuePin(v))
			}
		}
	}
	if len(unlisted) == 0 {
		return nil
	}
	slices.Sort(unlisted)
	return fmt.Errorf("these can reach the log or a table, and have no release; add them to %s/RELEASE.txt for the open release:\n%s",
		pinFolder, strings.Join(slices.Compact(unlisted), "\n"))
}

func isOwn(f *protogen.Field) bool { return f.Desc.ParentFile().Package() == ownPackage }

// values returns the values of a field's enum, if it has one.
func values(f *protogen.Field) []*protogen.EnumValue {
	if f.Enum == nil {
		return nil
	}
	return f.Enum.Values
}

// fieldPin holds the number and the type, so that a change to either is a new line.
func fieldPin(f *protogen.Field) string {
	kind := f.Desc.Kind().String()
	switch {
	case f.Message != nil:
		kind = string(f.Message.Desc.FullName())
	case f.Enum != nil:
		kind = string(f.Enum.Desc.FullName())
	}
	if f.Desc.Cardinality() == protoreflect.Repeated {
		kind = "repeated " + kind
	}
	if f.Oneof != nil {
		kind += " in " + string(f.Oneof.Desc.Name())
	}
	return fmt.Sprintf("field %s = %d %s", f.Desc.FullName(), f.Desc.Number(), kind)
}

func valuePin(v *protogen.EnumValue) string {
	return fmt.Sprintf("value %s.%s = %d", v.Parent.Desc.FullName(), v.Desc.Name(), v.Desc.Number())
}
