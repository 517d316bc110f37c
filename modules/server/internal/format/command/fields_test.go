package command

import (
	"bytes"
	"fmt"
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
	"github.com/rungkv/rung/modules/server/internal/format/formattest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// declared returns a pin for each field of etcd's and each enum value that the
// roots can hold.
func declared(t *testing.T, roots ...protoreflect.MessageDescriptor) map[pin]bool {
	found := map[pin]bool{}
	for i := 0; i < len(roots); i++ {
		for j := range roots[i].Fields().Len() {
			f := roots[i].Fields().Get(j)
			if f.IsMap() {
				t.Errorf("%s is a map, whose encoding has no fixed order", f.FullName())
			}
			if !isOwn(f) {
				found[fieldPin(f)] = true
			}
			for k := 0; f.Enum() != nil && k < f.Enum().Values().Len(); k++ {
				found[valuePin(f.Enum().Values().Get(k))] = true
			}
			if f.Message() != nil && !slices.Contains(roots, f.Message()) {
				roots = append(roots, f.Message())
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
	found, known := declared(t, roots...), listed("etcd")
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
		if got := unlisted(declared(t, planted.Messages().Get(txn.Index())), listed("etcd")); !slices.Equal(got, []string{want}) {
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
	for _, c := range formattest.Samples(new(recordpb.Command), 0) {
		want, _ := proto.Marshal(c)
		c.ProtoReflect().SetUnknown(unknown)
		walk(c.ProtoReflect(), func(_ protoreflect.Message, f protoreflect.FieldDescriptor, v protoreflect.Value) {
			if f.Message() != nil {
				v.Message().SetUnknown(unknown)
			}
		})
		if sealed, err := Seal(c.(*recordpb.Command)); err != nil || !bytes.Equal(sealed.Command, want) {
			t.Fatalf("%v was sealed as %v, %v", c, sealed, err)
		}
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

// compareChecks runs generated checks and the reference on samples of M, at every release.
func compareChecks[M proto.Message](t *testing.T, known pins, restrict func(M, version.Version) error, needs func(M) version.Version) {
	const advice = `run "make generate"`
	for _, sample := range formattest.Samples(*new(M), 200) {
		if got, want := needs(sample.(M)), known.needs(sample.ProtoReflect()); got != want {
			t.Fatalf("{%v} needs %s, and the generated code says %s; %s", sample, want, got, advice)
		}
		for _, r := range release.All().Releases() {
			got, want := proto.Clone(sample), proto.Clone(sample)
			err, wantErr := restrict(got.(M), r.Version), known.restrict(want.ProtoReflect(), r.Version)
			if fmt.Sprint(err) != fmt.Sprint(wantErr) || !proto.Equal(got, want) {
				t.Fatalf("at %s, {%v} must become {%v}, %v\nand the generated code gives {%v}, %v; %s", r.Version, sample, want, wantErr, got, err, advice)
			}
		}
	}
}

func TestTheGeneratedChecksFollowTheReleases(t *testing.T) {
	compareChecks(t, listed("etcd"), Restrict, Needs)
}

// The lists in testdata pretend that some of etcd's fields and values came later.
func TestTheGeneratorHandlesLaterFieldsOfEtcd(t *testing.T) {
	needs := func(txn *pb.TxnRequest) version.Version { return needsTxnRequestPretended(txn, first()) }
	compareChecks(t, listed("etcd", "testdata"), restrictTxnRequestPretended, needs)
}

func TestALaterFieldOfEtcdWaitsForItsRelease(t *testing.T) {
	before, since := version.MustParse("3.5"), version.MustParse("3.6")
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
		put := &pb.PutRequest{PrevKv: tc.prevKV}
		txn := &pb.TxnRequest{Compare: []*pb.Compare{{Target: tc.target}}, Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}}}
		err := restrictTxnRequestPretended(txn, tc.cluster)
		if (err != nil) != tc.needs.IsZero() {
			t.Errorf("%+v: %v", tc, err)
		}
		if err != nil {
			continue
		}
		if got := needsTxnRequestPretended(txn, first()); got != tc.needs || put.PrevKv != (tc.prevKV && tc.cluster == since) {
			t.Errorf("%+v: left %v, which needs %s", tc, put, got)
		}
	}
}

func TestALaterKindOfOperationIsRefused(t *testing.T) {
	// unlistedOp stands for a case that a newer API of etcd's has added.
	type unlistedOp struct{ *pb.RequestOp_RequestPut }
	for want, op := range map[string]*pb.RequestOp{
		"RequestOp.request_delete_range is": {Request: &pb.RequestOp_RequestDeleteRange{}},
		"RequestOp.request is":              {Request: unlistedOp{}},
	} {
		err := restrictTxnRequestPretended(&pb.TxnRequest{Success: []*pb.RequestOp{op}}, first())
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
