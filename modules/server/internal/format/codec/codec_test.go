package codec

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rungkv/rung/modules/server/internal/format/formattest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// types returns a message of each type that has generated code, and one that has none.
func types() []proto.Message {
	all := []proto.Message{new(pb.MemberListResponse)}
	protoregistry.GlobalTypes.RangeMessages(func(t protoreflect.MessageType) bool {
		if _, generated := sizeAny(t.New().Interface()); generated {
			all = append(all, t.New().Interface())
		}
		return true
	})
	slices.SortFunc(all, func(a, b proto.Message) int { return cmp.Compare(proto.MessageName(a), proto.MessageName(b)) })
	return all
}

// identical is stricter than proto.Equal: it tells a nil slice from an empty one, as apply could.
func identical(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && identical(a.Elem(), b.Elem())
	case reflect.Struct:
		for i := range a.NumField() {
			if a.Field(i).CanInterface() && !identical(a.Field(i), b.Field(i)) {
				return false
			}
		}
		return true
	case reflect.Slice:
		same := a.IsNil() == b.IsNil() && a.Len() == b.Len()
		if same && a.Type().Elem().Kind() == reflect.Uint8 {
			return bytes.Equal(a.Bytes(), b.Bytes())
		}
		for i := 0; same && i < a.Len(); i++ {
			same = identical(a.Index(i), b.Index(i))
		}
		return same
	}
	return a.Equal(b)
}

// compareEncoding returns the encoding of m, on which the runtime must agree.
func compareEncoding(t *testing.T, m proto.Message) []byte {
	t.Helper()
	got, err := Marshal(m)
	want, wantErr := proto.Marshal(m)
	if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, want) || Size(m) != proto.Size(m) {
		t.Fatalf("%T{%v}\nis encoded as %x, %v\nand by the runtime as %x, %v\nif it has a new field, run \"make generate\"", m, m, got, err, want, wantErr)
	}
	return got
}

// compareDecoding returns what encoded holds, or nil if it is refused. The runtime must agree.
func compareDecoding(t *testing.T, like proto.Message, encoded []byte) proto.Message {
	t.Helper()
	got, want := like.ProtoReflect().New().Interface(), like.ProtoReflect().New().Interface()
	err, wantErr := Unmarshal(encoded, got), proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, want)
	if err != nil && wantErr != nil {
		return nil
	}
	if err != nil || wantErr != nil || !identical(reflect.ValueOf(got), reflect.ValueOf(want)) {
		t.Fatalf("%.500x\nis decoded as %T{%.500v}, %v\nand by the runtime as {%.500v}, %v", encoded, got, got, err, want, wantErr)
	}
	return got
}

func TestEveryFieldIsEncodedAsByTheRuntime(t *testing.T) {
	for _, like := range types() {
		reused := proto.Clone(like)
		for _, m := range formattest.Samples(like, 100) {
			encoded := compareEncoding(t, m)
			compareDecoding(t, like, encoded)
			if err := Unmarshal(encoded, reused); err != nil || !proto.Equal(reused, m) {
				t.Fatalf("%T{%v} came back as {%v}, %v", m, m, reused, err)
			}
		}
	}
}

func TestOddMessagesAreEncodedAsByTheRuntime(t *testing.T) {
	for _, m := range []proto.Message{
		nil,
		(*pb.PutResponse)(nil),
		&pb.RangeResponse{Kvs: []*mvccpb.KeyValue{nil, {Value: make([]byte, 1<<21)}}},
		&pb.RequestOp{},
		&recordpb.Command{Op: &recordpb.Command_Put{}},
		&recordpb.Command{Caller: &recordpb.Caller{User: "\xff"}},
		&pb.MemberListResponse{Members: []*pb.Member{{Name: "\xff"}}},
	} {
		compareEncoding(t, m)
	}
}

func TestABufferThatIsTooLongIsRefused(t *testing.T) {
	for _, m := range []proto.Message{&pb.PutRequest{Lease: 1}, &pb.Member{ID: 1}} {
		if err := MarshalInto(make([]byte, Size(m)+1), m); err == nil {
			t.Errorf("%T left a byte unwritten", m)
		}
	}
}

func delimited(field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), content)
}

// oddField returns a field that no encoder would write, and that may be malformed.
func oddField(random *rand.Rand) []byte {
	number := uint64(random.IntN(14))
	if random.IntN(8) == 0 {
		number = []uint64{64, 1<<29 - 1, 1 << 29, 1<<32 + 1}[random.IntN(4)]
	}
	tag := func(wire protowire.Type) []byte { return protowire.AppendVarint(nil, number<<3|uint64(wire)) }
	padded := func(varint []byte) []byte {
		varint[len(varint)-1] |= 0x80
		return slices.Concat(varint, bytes.Repeat([]byte{0x80}, random.IntN(10)), []byte{byte(random.IntN(3))})
	}
	switch random.IntN(9) {
	case 0:
		return protowire.AppendVarint(tag(protowire.VarintType), random.Uint64()>>random.IntN(65))
	case 1:
		return protowire.AppendFixed64(tag(protowire.Fixed64Type), random.Uint64())
	case 2:
		return protowire.AppendFixed32(tag(protowire.Fixed32Type), random.Uint32())
	case 3:
		return append(tag(protowire.BytesType), 0)
	case 4:
		return protowire.AppendBytes(tag(protowire.BytesType), oddField(random))
	case 5:
		return slices.Concat(tag(protowire.StartGroupType), oddField(random), tag(protowire.EndGroupType))
	case 6:
		return append(padded(tag(protowire.VarintType)), 1)
	case 7:
		return append(tag(protowire.Type(2*random.IntN(2))), padded([]byte{0})...)
	}
	return tag(protowire.Type(random.IntN(8)))
}

// mutate changes an encoding at some depth, and keeps the lengths around the change right.
func mutate(random *rand.Rand, encoded []byte) []byte {
	var fields [][]byte
	for rest := encoded; ; {
		_, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			break
		}
		fields, rest = append(fields, rest[:n]), rest[n:]
	}
	if len(fields) == 0 {
		return oddField(random)
	}
	i := random.IntN(len(fields))
	number, wire, n := protowire.ConsumeTag(fields[i])
	switch choice := random.IntN(10); {
	case choice < 5 && wire == protowire.BytesType:
		content, _ := protowire.ConsumeBytes(fields[i][n:])
		// The original stays half of the time, so that the two are merged.
		fields = slices.Replace(fields, i+random.IntN(2), i+1, delimited(number, mutate(random, content)))
	case choice == 5:
		random.Shuffle(len(fields), reflect.Swapper(fields))
	case choice == 6:
		fields[i] = fields[i][:random.IntN(len(fields[i]))]
	case choice == 7:
		fields[i] = bytes.Clone(fields[i])
		fields[i][random.IntN(len(fields[i]))] ^= 1 << random.IntN(8)
	default:
		fields = slices.Insert(fields, i+random.IntN(2), oddField(random))
	}
	return slices.Concat(fields...)
}

func TestOddInputIsDecodedAsByTheRuntime(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	accepted := map[bool]int{}
	for _, like := range types() {
		var previous []byte
		for _, m := range formattest.Samples(like, 100) {
			encoded := compareEncoding(t, m)
			compareDecoding(t, like, slices.Concat(previous, encoded))
			for range 10 {
				accepted[compareDecoding(t, like, mutate(random, encoded)) != nil]++
			}
			previous = encoded
		}
	}
	if accepted[true] < accepted[false]/4 || accepted[false] < accepted[true]/4 {
		t.Errorf("the mutations are one-sided: %d were accepted, and %d refused", accepted[true], accepted[false])
	}
}

func TestNestingHasTheRuntimesLimit(t *testing.T) {
	txn := new(pb.TxnRequest)
	for range maxDepth/2 - 1 {
		txn = &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}}}
	}
	atLimit := compareEncoding(t, &recordpb.Command{Op: &recordpb.Command_Txn{Txn: txn}})
	if compareDecoding(t, new(recordpb.Command), atLimit) == nil {
		t.Errorf("%d levels are refused", maxDepth)
	}
	if compareDecoding(t, new(pb.TxnRequest), delimited(2, delimited(4, compareEncoding(t, txn)))) != nil {
		t.Errorf("%d levels are accepted", maxDepth+1)
	}
	begin, end := protowire.AppendTag(nil, 9, protowire.StartGroupType), protowire.AppendTag(nil, 9, protowire.EndGroupType)
	for _, groups := range []int{maxDepth + 1, maxDepth + 2} {
		compareDecoding(t, new(pb.PutRequest), append(bytes.Repeat(begin, groups), bytes.Repeat(end, groups)...))
	}
}

func FuzzUnmarshal(f *testing.F) {
	all := types()
	for i, like := range all {
		samples := formattest.Samples(like, 3)
		for _, m := range samples[len(samples)-3:] {
			encoded, _ := proto.Marshal(m)
			f.Add(uint8(i), encoded)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, encoded []byte) {
		if m := compareDecoding(t, all[int(which)%len(all)], encoded); m != nil {
			compareEncoding(t, m)
		}
	})
}
