package main

import (
	"fmt"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// kind says how format/codec handles one type of value.
type kind struct {
	// name ends the names of the functions that size, write and read it.
	name string
	// wire is the constant for its wire type.
	wire string
	// integer is its Go type, if that is a built-in integer.
	integer string
}

var kinds = map[protoreflect.Kind]kind{
	protoreflect.BoolKind:     {"Bool", "wireVarint", ""},
	protoreflect.EnumKind:     {"Varint", "wireVarint", ""},
	protoreflect.Int32Kind:    {"Varint", "wireVarint", "int32"},
	protoreflect.Int64Kind:    {"Varint", "wireVarint", "int64"},
	protoreflect.Uint32Kind:   {"Varint", "wireVarint", "uint32"},
	protoreflect.Uint64Kind:   {"Varint", "wireVarint", "uint64"},
	protoreflect.Fixed64Kind:  {"Fixed64", "wireFixed64", "uint64"},
	protoreflect.Sfixed64Kind: {"Fixed64", "wireFixed64", "int64"},
	protoreflect.StringKind:   {"String", "wireBytes", ""},
	protoreflect.BytesKind:    {"Bytes", "wireBytes", ""},
	protoreflect.MessageKind:  {"", "wireBytes", ""},
}

func kindOf(f *protogen.Field) kind { return kinds[f.Desc.Kind()] }

// checkSupported refuses a field for which the generated code would be wrong.
func checkSupported(f *protogen.Field) error {
	k, known := kinds[f.Desc.Kind()]
	var what string
	switch d := f.Desc; {
	case !known:
		what = "the type " + d.Kind().String()
	case d.Syntax() != protoreflect.Proto3:
		what = "any syntax but proto3"
	case d.IsMap():
		what = "a map"
	case d.HasOptionalKeyword():
		what = "an optional field"
	case d.IsList() && k.wire != "wireBytes" && (!d.IsPacked() || k.integer == ""):
		what = "this kind of list"
	default:
		return nil
	}
	return fmt.Errorf("%s: tools/protogen cannot encode %s; extend it, or declare the field otherwise", f.Desc.FullName(), what)
}
