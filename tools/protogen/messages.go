package main

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// find returns the top-level messages of the given names.
func find(plugin *protogen.Plugin, names ...protoreflect.FullName) ([]*protogen.Message, error) {
	all := map[protoreflect.FullName]*protogen.Message{}
	for _, file := range plugin.Files {
		for _, m := range file.Messages {
			all[m.Desc.FullName()] = m
		}
	}
	var found []*protogen.Message
	for _, name := range names {
		if all[name] == nil {
			return nil, fmt.Errorf("there is no message %s", name)
		}
		found = append(found, all[name])
	}
	return found, nil
}

// reachable returns the roots and every message that they can hold, once each.
func reachable(roots ...*protogen.Message) []*protogen.Message {
	all := slices.Clone(roots)
	for i := 0; i < len(all); i++ {
		for _, f := range all[i].Fields {
			if f.Message != nil && !slices.Contains(all, f.Message) {
				all = append(all, f.Message)
			}
		}
	}
	return all
}

// reachableFields returns the fields of the roots and of every message that they can hold.
func reachableFields(roots ...*protogen.Message) (fields []*protogen.Field) {
	for _, m := range reachable(roots...) {
		fields = append(fields, m.Fields...)
	}
	return fields
}
