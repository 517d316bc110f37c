// Package migration is the one declaration of what Rung stores, and runs the
// migrations that follow from it on a serving member.
//
// A new table or field is declared here with the release that introduced it.
// The fields of a protobuf row come from their "since" options. One that is
// newer than its table needs a way down, or the declaration does not load.
// The package that owns a table supplies the rewrites.
package migration

import (
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Schema returns every table and field of every release in the source.
func Schema() *schema.Schema { return declared() }

var declared = sync.OnceValue(func() *schema.Schema {
	s, err := schema.New(tables.Migration, declareTables()...)
	if err != nil {
		panic(fmt.Sprintf("the declaration of stored data is wrong: %v", err))
	}
	return s
})

func declareTables() []schema.Table {
	base := release.All().Base()
	return []schema.Table{
		{
			ID: tables.Progress, Name: "progress", Since: base,
			Holds:  "The applied position, and which proposals have taken effect",
			Fields: protoFields(new(recordpb.Progress), nil),
		},
		{
			ID: tables.Cluster, Name: "cluster", Since: base,
			Holds:  "The members, and the state of the version negotiation",
			Fields: protoFields(new(recordpb.Cluster), nil),
		},
		{
			ID: tables.Alarms, Name: "alarms", Since: base,
			Holds:  "Raised alarms",
			Fields: plainFields(base, "member", "type"),
		},
		{
			ID: tables.Leases, Name: "leases", Since: base,
			Holds:  "Leases",
			Fields: protoFields(new(recordpb.Lease), drops{"time_left": ofValue(lease.DropTimeLeft)}),
		},
		{
			ID: tables.Auth, Name: "auth", Since: base,
			Holds:  "Auth settings, users, roles and extended tokens",
			Fields: protoFields(new(recordpb.AuthRow), nil),
		},
		{
			ID: tables.Store, Name: "store", Since: base,
			Holds: "The key-value store's revisions and totals",
			Fields: append(plainFields(base, "revision", "compacted", "keys", "bytes", "swept", "resume"),
				schema.Field{Name: "gaps", Since: since(release.RevisionGaps), Down: ofValue(mvcc.DropGaps), Lossy: true}),
		},
		{
			ID: tables.Keys, Name: "keys", Since: base,
			Holds: "Each key's newest change",
			Fields: append(plainFields(base, "index_key", "link", "meta", "depth", "trail"),
				schema.Field{Name: "recent", Since: since(release.RecentChanges), Down: ofValue(mvcc.DropRecent)}),
		},
		{
			ID: tables.History, Name: "history", Since: base,
			Holds: "Every uncompacted change, with its value",
			Fields: append(plainFields(base, "revision", "sub", "flags", "meta", "prev", "skip", "key", "payload"),
				schema.Field{Name: "compressed_payload", Since: since(release.CompressedValues), Down: ofValue(mvcc.Decompress)}),
		},
		{
			ID: tables.Counts, Name: "counts", Since: base,
			Holds:  "The number of keys in each stretch of the index",
			Fields: plainFields(base, "end", "live", "rows", "changed", "start"),
		},
		{
			ID: tables.LeaseKeys, Name: "lease_keys", Since: base,
			Holds:  "The keys attached to each lease",
			Fields: plainFields(base, "lease", "index_key"),
		},
		{
			ID: tables.Hashes, Name: "hashes", Since: since(release.CompactionHashes), Local: true,
			Holds:  "The hashes recorded at compactions",
			Fields: plainFields(since(release.CompactionHashes), "revision", "hash"),
		},
		{
			ID: tables.Migration, Name: "migration", Since: base, Local: true,
			Holds:  "The cursor of the last migration, and how many have finished",
			Fields: plainFields(base, "from", "to", "attempt", "step", "scanned", "changed", "next_key", "finished"),
		},
		{
			ID: tables.Move, Name: "move", Since: since(release.Moves),
			Holds:  "The state of a move from another cluster, and a large revision that is still arriving",
			Fields: protoFields(new(recordpb.MoveRow), drops{"state.safeguards": ofValue(move.DropSafeguards), "staged.changes.run": ofValue(move.DropRuns)}),
		},
	}
}

// since gives the zero version, which the schema refuses, for a feature that
// is not in the catalogue.
func since(f version.Feature) version.Version {
	v, _ := release.All().Since(f)
	return v
}

func plainFields(since version.Version, names ...string) []schema.Field {
	fields := make([]schema.Field, len(names))
	for i, name := range names {
		fields[i] = schema.Field{Name: name, Since: since}
	}
	return fields
}

// drops maps the name of a protobuf field to the rewrite that clears it.
type drops map[string]schema.Rewrite

// protoFields lists a message's fields, and those of Rung's own messages
// within it under dotted names. A message that is dropped as a whole is one field.
func protoFields(row proto.Message, down drops) []schema.Field {
	var fields []schema.Field
	var walk func(m protoreflect.MessageDescriptor, prefix string)
	walk = func(m protoreflect.MessageDescriptor, prefix string) {
		for i := range m.Fields().Len() {
			f := m.Fields().Get(i)
			name := prefix + string(f.Name())
			fields = append(fields, schema.Field{Name: name, Since: command.Since(f), Down: down[name], Lossy: down[name] != nil})
			if inner := f.Message(); inner != nil && down[name] == nil && inner.ParentFile().Package() == m.ParentFile().Package() {
				walk(inner, name+".")
			}
		}
	}
	walk(row.ProtoReflect().Descriptor(), "")
	return fields
}

func ofValue(rewrite func(value []byte) ([]byte, bool, error)) schema.Rewrite {
	return func(_, value []byte) ([]byte, bool, error) { return rewrite(value) }
}
