package command

import (
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// message is the fields of one message type that are worth a look.
type message struct{ fields []versionedField }

type versionedField struct {
	protoreflect.FieldDescriptor
	// since is zero for a field of etcd's that no release lists.
	since version.Version
	// values has the release of each listed value, if the field is an enum.
	values map[protoreflect.EnumNumber]version.Version
	// inner is set if the field is a message.
	inner *message
}

// The trees are cut down to the fields that matter to each question, so that the
// common commands cost a few tests rather than a walk of every field.
var (
	restricted = sync.OnceValue(func() *message { return restrictedFields(listed()) })
	later      = sync.OnceValue(func() *message { return laterFields(listed()) })
)

// Restrict leaves in c only what every member reads alike at a cluster version.
// It drops a field of etcd's API that the version does not know, as an older etcd
// would. It refuses such an enum value or such a case of a oneof, for which no
// default is safe.
func Restrict(c *recordpb.Command, cluster version.Version) error {
	if cluster.IsZero() {
		cluster = first()
	}
	return restricted().restrict(c.ProtoReflect(), cluster)
}

// Needs returns the lowest release that can express c.
func Needs(c *recordpb.Command) version.Version {
	return later().needs(c.ProtoReflect(), first())
}

func (t *message) restrict(m protoreflect.Message, cluster version.Version) error {
	if len(m.GetUnknown()) > 0 {
		m.SetUnknown(nil)
	}
	for _, f := range t.fields {
		if !m.Has(f.FieldDescriptor) {
			continue
		}
		// Rung's own fields are never dropped: the gate refuses their command.
		if unknown := f.since.IsZero() || cluster.Less(f.since); unknown && !isOwn(f) {
			if f.ContainingOneof() != nil {
				return status.Errorf(codes.InvalidArgument, "rung: %s is not known at cluster version %s", f.FullName(), cluster)
			}
			m.Clear(f.FieldDescriptor)
			continue
		}
		for v := range f.each(m) {
			if err := f.restrict(v, cluster); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f versionedField) restrict(v protoreflect.Value, cluster version.Version) error {
	switch {
	case f.inner != nil:
		return f.inner.restrict(v.Message(), cluster)
	case f.values != nil:
		if since, found := f.values[v.Enum()]; !found || cluster.Less(since) {
			return status.Errorf(codes.InvalidArgument, "rung: %d is not a value of %s at cluster version %s", v.Enum(), f.FullName(), cluster)
		}
	}
	return nil
}

// needs returns the later of atLeast and the release that m needs.
func (t *message) needs(m protoreflect.Message, atLeast version.Version) version.Version {
	for _, f := range t.fields {
		if !m.Has(f.FieldDescriptor) {
			continue
		}
		atLeast = newer(atLeast, f.since)
		for v := range f.each(m) {
			switch {
			case f.inner != nil:
				atLeast = f.inner.needs(v.Message(), atLeast)
			case f.values != nil:
				atLeast = newer(atLeast, f.values[v.Enum()])
			}
		}
	}
	return atLeast
}

func newer(a, b version.Version) version.Version {
	if a.Less(b) {
		return b
	}
	return a
}

// each yields a field's one value, or the elements of its list. No message of the
// log has a map.
func (f versionedField) each(m protoreflect.Message) func(func(protoreflect.Value) bool) {
	return func(yield func(protoreflect.Value) bool) {
		v := m.Get(f.FieldDescriptor)
		if !f.IsList() {
			yield(v)
			return
		}
		for list, i := v.List(), 0; i < list.Len() && yield(list.Get(i)); i++ {
		}
	}
}

// messages is a set of message types, which may refer to each other in a cycle.
type messages map[protoreflect.FullName]*message

// add describes a type and every type inside it.
func (all messages) add(d protoreflect.MessageDescriptor, known pins) *message {
	if t := all[d.FullName()]; t != nil {
		return t
	}
	t := new(message)
	all[d.FullName()] = t
	for i := range d.Fields().Len() {
		f := versionedField{FieldDescriptor: d.Fields().Get(i)}
		if f.since = known[fieldPin(f)]; isOwn(f) {
			f.since = Since(f.FieldDescriptor)
		}
		if inner := f.Message(); inner != nil {
			f.inner = all.add(inner, known)
		}
		if enum := f.Enum(); enum != nil {
			f.values = map[protoreflect.EnumNumber]version.Version{}
			for j := range enum.Values().Len() {
				if since, found := known[valuePin(enum.Values().Get(j))]; found {
					f.values[enum.Values().Get(j).Number()] = since
				}
			}
		}
		t.fields = append(t.fields, f)
	}
	return t
}

func (all messages) keep(wanted func(versionedField) bool) {
	for _, t := range all {
		t.fields = slices.DeleteFunc(t.fields, func(f versionedField) bool { return !wanted(f) })
	}
}

func describeCommand(known pins) (*message, messages) {
	all := messages{}
	return all.add(new(recordpb.Command).ProtoReflect().Descriptor(), known), all
}

// restrictedFields keeps the messages, the enums and the fields that some cluster
// version does not know.
func restrictedFields(known pins) *message {
	root, all := describeCommand(known)
	all.keep(func(f versionedField) bool { return f.inner != nil || f.values != nil || f.since != first() })
	return root
}

// laterFields keeps the fields that came after the first release, have a value
// that did, or lead to one of those.
func laterFields(known pins) *message {
	root, all := describeCommand(known)
	leads := map[*message]bool{}
	isLater := func(f versionedField) bool {
		newest := f.since
		for _, since := range f.values {
			newest = newer(newest, since)
		}
		return first().Less(newest) || leads[f.inner]
	}
	// No path without a cycle is longer than the number of types.
	for range len(all) {
		for _, t := range all {
			leads[t] = slices.ContainsFunc(t.fields, isLater)
		}
	}
	all.keep(isLater)
	return root
}
