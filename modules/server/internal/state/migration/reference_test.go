package migration_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

const (
	referencePath = "../../../../../docs/reference.md"
	regenerate    = "go test ./modules/server/internal/state/migration -update"
)

var featureMeanings = map[version.Feature]string{
	release.GatewayV3Beta:         "The JSON gateway also answers under `/v3beta/`",
	release.LogOutputFlag:         "`--log-output`",
	release.CapnslogLogger:        "`--logger=capnslog`",
	release.LogPackageLevelsFlag:  "`--log-package-levels`",
	release.LocalLogRoute:         "`/config/local/log`",
	release.DebuggingDBSizeMetric: "`etcd_debugging_mvcc_db_total_size_in_bytes`",
	release.LeaseCheckpoints:      "The time left of each lease is stored, and outlives a change of leader",
	release.AuthStatus:            "The `AuthStatus` RPC",
	release.CompactionHashes:      "Each compaction records a hash for the corruption check",
	release.CompressedValues:      "Values are stored compressed where that pays",
	release.Moves:                 "Following another cluster with `--follow`, and the steps of `rungctl move`",
	release.RangeStream:           "The `RangeStream` RPC",
	release.RevisionGaps:          "After a restore or a forced cluster, revisions jump past all that clients may have seen, and the history stays",
	release.LargeWrites:           "One request may delete any number of keys, and write any amount again with `ignore_value`",
	release.ClosedSource:          "A move closes its source, can be abandoned, and lets users and roles change",
	release.InPlace:               "Replacing etcd in place, on its own directory and ports",
	release.RecentChanges:         "The index describes each key's last few changes, which speeds up lists at an old revision",
	release.MemberDirectory:       "All of a member's data is in `DATA/member`",
}

func TestReferenceIsCurrent(t *testing.T) {
	p := &page{t: t}
	p.printf("# Reference\n\nEvery release, and the release that introduced each feature, log field and stored field.\n")
	p.printf("This page is generated from the declarations in the source by\n`%s`.\n", regenerate)
	p.releases()
	p.features()
	p.migrations()
	p.tables()
	p.log()
	if *update {
		statetest.Check(t, os.WriteFile(referencePath, []byte(p.String()), 0o600))
	}
	if current, err := os.ReadFile(referencePath); err != nil || string(current) != p.String() {
		t.Fatalf("docs/reference.md is stale (%v): run `%s`", err, regenerate)
	}
}

type page struct {
	strings.Builder
	t *testing.T
}

func (p *page) printf(format string, args ...any) { fmt.Fprintf(&p.Builder, format, args...) }

func (p *page) row(cells ...string) { p.printf("| %s |\n", strings.Join(cells, " | ")) }

func (p *page) section(title, text string, columns ...string) {
	p.printf("\n## %s\n\n%s\n\n", title, text)
	p.row(columns...)
	p.printf("|%s\n", strings.Repeat("---|", len(columns)))
}

func code[S ~string](names ...S) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = "`" + string(name) + "`"
	}
	return strings.Join(quoted, ", ")
}

func (p *page) releases() {
	p.section("Releases", "Cluster and storage versions take the first column's values.", "Release", "Its binary reports", "Adds", "Removes")
	for _, r := range release.All().Releases() {
		p.row(r.Version.String(), r.Reports.String(), code(r.Adds...), code(r.Removes...))
	}
}

func (p *page) features() {
	p.section("Features", "A feature follows either the cluster version or the release of the member's binary.",
		"Feature", "Meaning", "Since", "Removed in", "Follows")
	for _, r := range release.All().Releases() {
		for _, f := range r.Adds {
			if featureMeanings[f] == "" {
				p.t.Errorf("feature %s needs a line in featureMeanings", f)
			}
			removed, _ := release.All().RemovedIn(f)
			if removed.Less(r.Version) { // this row brings the feature back
				removed = version.Version{}
			}
			follows := "binary"
			if release.FollowsCluster(f) {
				follows = "cluster"
			}
			p.row(code(f), featureMeanings[f], r.Version.String(), removed.String(), follows)
		}
	}
}

func (p *page) migrations() {
	p.section("Migrations", "A move over several releases takes the steps of each in turn. A drop loses information; a rewrite does not.",
		"Between", "Going up", "Going down")
	steps := func(from, to version.Version) string {
		plan, err := migration.Schema().Plan(from, to)
		statetest.Check(p.t, err)
		var words []string
		for _, s := range plan.Steps {
			words = append(words, fmt.Sprintf("%s %s", s.Action, code(s.Subject)))
		}
		if len(words) == 0 {
			return "nothing"
		}
		return strings.Join(words, "; ")
	}
	releases := release.All().Releases()
	for i, r := range releases[1:] {
		before := releases[i].Version
		p.row(fmt.Sprintf("%s and %s", before, r.Version), steps(before, r.Version), steps(r.Version, before))
	}
}

func (p *page) tables() {
	p.section("Stored tables", "Local tables belong to one member, and are left out of peer snapshots. [Formats](formats.md) has the encodings.",
		"Number", "Table", "Holds", "Since", "Scope")
	for _, t := range migration.Schema().Tables() {
		scope := "replicated"
		if t.Local {
			scope = "local"
		}
		p.row(fmt.Sprint(t.ID), code(t.Name), t.Holds, t.Since.String(), scope)
	}

	p.section("Stored fields", "A dotted name is a field of a nested message.", "Table", "Since", "Fields")
	for _, t := range migration.Schema().Tables() {
		for _, r := range release.All().Releases() {
			var names []string
			for _, f := range slices.DeleteFunc(slices.Clone(t.Fields), func(f schema.Field) bool { return f.Since != r.Version }) {
				names = append(names, f.Name)
			}
			if len(names) > 0 {
				p.row(code(t.Name), r.Version.String(), code(names...))
			}
		}
	}
}

func (p *page) log() {
	p.section("Log commands and fields", "A Raft entry is an `Entry`, and `Envelope.command` is an encoded `Command`. A command needs the newest release among\n"+
		"the fields that it sets. The fields of an embedded etcd message share the release of the field that embeds it.",
		"Field", "Number", "Type", "Since")
	var seen []protoreflect.FullName
	var list func(m protoreflect.MessageDescriptor)
	list = func(m protoreflect.MessageDescriptor) {
		if m == nil || m.ParentFile().Package() != recordpb.File_format_recordpb_log_proto.Package() || slices.Contains(seen, m.FullName()) {
			return
		}
		seen = append(seen, m.FullName())
		for i := range m.Fields().Len() {
			f := m.Fields().Get(i)
			p.row(code(m.Name()+"."+f.Name()), fmt.Sprint(f.Number()), code(typeName(f)), command.Since(f).String())
		}
		for i := range m.Fields().Len() {
			list(m.Fields().Get(i).Message())
		}
	}
	list(new(recordpb.Entry).ProtoReflect().Descriptor())
	list(new(recordpb.Command).ProtoReflect().Descriptor())
}
