package command

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// declared returns a pin for each field of etcd's and each enum value that the
// roots can hold.
func declared(t *testing.T, roots ...protoreflect.MessageDescriptor) map[pin]bool {
	all, found := messages{}, map[pin]bool{}
	for _, root := range roots {
		all.add(root, nil)
	}
	for _, m := range all {
		for _, f := range m.fields {
			if f.IsMap() {
				t.Errorf("%s is a map, whose encoding has no fixed order", f.FullName())
			}
			if !isOwn(f) {
				found[fieldPin(f)] = true
			}
			for i := 0; f.Enum() != nil && i < f.Enum().Values().Len(); i++ {
				found[valuePin(f.Enum().Values().Get(i))] = true
			}
		}
	}
	return found
}

func unlisted(found map[pin]bool, known pins) (lines []string) {
	for p := range found {
		if known[p].IsZero() {
			lines = append(lines, string(p))
		}
	}
	slices.Sort(lines)
	return lines
}

// A failure here most likely follows a raise of the etcd API dependency.
func TestEveryFieldOfEtcdHasARelease(t *testing.T) {
	var roots []protoreflect.MessageDescriptor
	protoregistry.GlobalFiles.RangeFilesByPackage(recordpb.File_format_recordpb_log_proto.Package(), func(f protoreflect.FileDescriptor) bool {
		for i := range f.Messages().Len() {
			roots = append(roots, f.Messages().Get(i))
		}
		return true
	})
	found, known := declared(t, roots...), listed()
	if lines := unlisted(found, known); len(lines) > 0 {
		t.Errorf("these can reach the log or a table, and have no release; add them to etcd/RELEASE.txt for the open release:\n%s", strings.Join(lines, "\n"))
	}
	for p, since := range known {
		if !found[p] {
			t.Errorf("release %s has %q, which is now gone or changed", since, p)
		}
		if !release.All().Has(since) {
			t.Errorf("%q came in %s, which is not a release", p, since)
		}
	}
}

func TestAChangeToEtcdsMessagesIsNoticed(t *testing.T) {
	for want, plant := range map[string]func(put, compare *descriptorpb.DescriptorProto){
		"field etcdserverpb.PutRequest.planted = 99 bytes": func(put, _ *descriptorpb.DescriptorProto) {
			put.Field = append(put.Field, &descriptorpb.FieldDescriptorProto{Name: new("planted"), Number: new(int32(99)), Type: put.Field[0].Type})
		},
		"field etcdserverpb.PutRequest.key = 1 string": func(put, _ *descriptorpb.DescriptorProto) {
			put.Field[0].Type = descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum()
		},
		"value etcdserverpb.Compare.CompareResult.PLANTED = 99": func(_, compare *descriptorpb.DescriptorProto) {
			results := compare.EnumType[0]
			results.Value = append(results.Value, &descriptorpb.EnumValueDescriptorProto{Name: new("PLANTED"), Number: new(int32(99))})
		},
	} {
		txn := new(pb.TxnRequest).ProtoReflect().Descriptor()
		file := protodesc.ToFileDescriptorProto(txn.ParentFile())
		in := func(m proto.Message) *descriptorpb.DescriptorProto {
			return file.MessageType[m.ProtoReflect().Descriptor().Index()]
		}
		// The generated code names its imports by other paths than it registers.
		file.Dependency = []string{mvccpb.File_kv_proto.Path(), authpb.File_auth_proto.Path()}
		plant(in(new(pb.PutRequest)), in(new(pb.Compare)))
		planted, err := protodesc.NewFile(file, protoregistry.GlobalFiles)
		if err != nil {
			t.Fatal(err)
		}
		if got := unlisted(declared(t, planted.Messages().Get(txn.Index())), listed()); !slices.Equal(got, []string{want}) {
			t.Errorf("noticed %q, want %q", got, want)
		}
	}
}

// nested puts a compare and a put two transactions deep.
func nested(compare *pb.Compare, put *pb.PutRequest) *recordpb.Command {
	inner := &pb.TxnRequest{Compare: []*pb.Compare{{}, compare}, Failure: []*pb.RequestOp{{}, {Request: &pb.RequestOp_RequestPut{RequestPut: put}}}}
	outer := &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: inner}}}}
	return &recordpb.Command{Op: &recordpb.Command_Txn{Txn: outer}}
}

func TestUnknownFieldsAreDropped(t *testing.T) {
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	compare, put := &pb.Compare{Key: []byte("k")}, &pb.PutRequest{Key: []byte("k")}
	c := nested(compare, put)
	want := proto.Clone(c)
	for _, m := range []proto.Message{c, c.GetTxn(), compare, put} {
		m.ProtoReflect().SetUnknown(unknown)
	}
	if err := Restrict(c, version.Version{}); err != nil || !proto.Equal(c, want) {
		t.Errorf("got %v, %v; want %v", c, err, want)
	}
}

func TestUnknownValuesAreRefused(t *testing.T) {
	alarm := func(r *pb.AlarmRequest) *recordpb.Command {
		return &recordpb.Command{Op: &recordpb.Command_Alarm{Alarm: r}}
	}
	grant := &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Perm: &authpb.Permission{PermType: 3}}}
	sorted := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{SortTarget: 5}}}
	for field, c := range map[string]*recordpb.Command{
		"Compare.result":           nested(&pb.Compare{Result: 4}, &pb.PutRequest{}),
		"Compare.target":           nested(&pb.Compare{Target: -1}, &pb.PutRequest{}),
		"AlarmRequest.action":      alarm(&pb.AlarmRequest{Action: 3}),
		"AlarmRequest.alarm":       alarm(&pb.AlarmRequest{Alarm: 3}),
		"Permission.permType":      {Op: &recordpb.Command_Auth{Auth: &recordpb.AuthCommand{Op: grant}}},
		"RangeRequest.sort_target": {Op: &recordpb.Command_Txn{Txn: &pb.TxnRequest{Failure: []*pb.RequestOp{sorted}}}},
	} {
		if err := Restrict(c, release.All().Range().Newest); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: %v", field, err)
		}
	}
}

// The test pretends that a field and a value came in 3.6, and that another field
// has no release at all.
func TestALaterFieldOfEtcdWaitsForItsRelease(t *testing.T) {
	before, since := version.MustParse("3.5"), version.MustParse("3.6")
	known := maps.Clone(listed())
	known["field etcdserverpb.PutRequest.prev_kv = 4 bool"] = since
	known["value etcdserverpb.Compare.CompareTarget.LEASE = 4"] = since
	delete(known, "field etcdserverpb.PutRequest.ignore_lease = 6 bool")
	restrict, label := restrictedFields(known), laterFields(known)

	for _, tc := range []struct {
		cluster version.Version
		target  pb.Compare_CompareTarget
		prevKV  bool
		// needs is zero for a refusal.
		needs version.Version
	}{
		{before, pb.Compare_MOD, true, first()},
		{before, pb.Compare_LEASE, false, version.Version{}},
		{since, pb.Compare_MOD, false, first()},
		{since, pb.Compare_MOD, true, since},
		{since, pb.Compare_LEASE, false, since},
	} {
		put := &pb.PutRequest{PrevKv: tc.prevKV, IgnoreLease: true}
		c := nested(&pb.Compare{Target: tc.target}, put).ProtoReflect()
		err := restrict.restrict(c, tc.cluster)
		if (err != nil) != tc.needs.IsZero() {
			t.Errorf("%+v: %v", tc, err)
		}
		if err != nil {
			continue
		}
		if got := label.needs(c, first()); got != tc.needs || put.IgnoreLease || put.PrevKv != (tc.prevKV && tc.cluster == since) {
			t.Errorf("%+v: left %v, which needs %s", tc, put, got)
		}
	}
}

func TestALaterKindOfOperationIsRefused(t *testing.T) {
	known := maps.Clone(listed())
	delete(known, "field etcdserverpb.RequestOp.request_put = 2 etcdserverpb.PutRequest in request")
	err := restrictedFields(known).restrict(nested(&pb.Compare{}, &pb.PutRequest{}).ProtoReflect(), first())
	if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "request_put") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkRestrict(b *testing.B) {
	update := &pb.TxnRequest{
		Compare: []*pb.Compare{{Target: pb.Compare_MOD}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{}}}},
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{}}}},
	}
	for name, c := range map[string]*recordpb.Command{"put": put, "update": {Op: &recordpb.Command_Txn{Txn: update}}} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := Restrict(c, first()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
