package config

import (
	"strings"

	"github.com/rungkv/rung/modules/core/version"
)

// Help returns the list of flags of a binary with the given features, for the
// caller to print after its own usage lines.
func Help(has func(version.Feature) bool) string {
	var out strings.Builder
	for _, section := range new(draft).table() {
		out.WriteString(section.title + ":\n")
		for _, s := range section.settings {
			if s.needs != "" && !has(s.needs) {
				continue
			}
			out.WriteString(strings.TrimRight("  --"+s.name+" "+s.value.kind, " "))
			if s.initial != "" {
				out.WriteString(" (default " + s.initial + ")")
			}
			out.WriteString("\n      " + s.help + "\n")
		}
		out.WriteString("\n")
	}
	out.WriteString(`Each flag is also a variable (--data-dir is ETCD_DATA_DIR) and a key of the file.
etcd's --experimental-* spellings and --feature-gates work too. Its other flags are
accepted with a warning, or refused if ignoring them is unsafe: see docs/configuration.md.
`)
	return out.String()
}
