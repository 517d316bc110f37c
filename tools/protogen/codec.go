package main

import (
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// hot are the messages for which format/codec does not use the protobuf runtime.
var hot = []protoreflect.FullName{
	"rung.record.Entry", "rung.record.Command", "rung.record.Progress",
	"mvccpb.KeyValue", "mvccpb.Event", "etcdserverpb.ResponseHeader",
	"etcdserverpb.RangeRequest", "etcdserverpb.RangeResponse", "etcdserverpb.RangeStreamResponse",
	"etcdserverpb.PutRequest", "etcdserverpb.PutResponse",
	"etcdserverpb.DeleteRangeRequest", "etcdserverpb.DeleteRangeResponse",
	"etcdserverpb.TxnRequest", "etcdserverpb.TxnResponse",
	"etcdserverpb.LeaseGrantRequest", "etcdserverpb.LeaseGrantResponse",
	"etcdserverpb.LeaseRevokeRequest", "etcdserverpb.LeaseRevokeResponse",
	"etcdserverpb.LeaseKeepAliveRequest", "etcdserverpb.LeaseKeepAliveResponse",
	"etcdserverpb.LeaseTimeToLiveRequest", "etcdserverpb.LeaseTimeToLiveResponse", "etcdserverpb.LeaseLeasesResponse",
}

var protoMessage = protogen.GoImportPath("google.golang.org/protobuf/proto").Ident("Message")

// generateCodec writes the generated files of format/codec.
func generateCodec(plugin *protogen.Plugin) error {
	roots, err := find(plugin, hot...)
	if err != nil {
		return err
	}
	for _, f := range reachableFields(roots...) {
		if err := checkSupported(f); err != nil {
			return err
		}
	}
	sizes := newOutput(plugin, "format/codec/size.gen.go")
	writers := newOutput(plugin, "format/codec/write.gen.go")
	parsers := newOutput(plugin, "format/codec/parse.gen.go")
	sizes.sizeAny(roots)
	writers.writeAny(roots)
	parsers.parseAny(roots)
	for _, m := range reachable(roots...) {
		sizes.size(m)
		writers.write(m)
		parsers.parse(m)
	}
	return nil
}
