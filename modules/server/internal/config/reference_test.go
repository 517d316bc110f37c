package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/configuration.md")

const (
	referencePage   = "../../../../docs/configuration.md"
	referenceMarker = "<!-- The rest is generated: go test ./modules/server/internal/config -update -->\n"
)

func spell(names ...string) string {
	spelt := make([]string, len(names))
	for i, name := range names {
		if gate, ok := strings.CutPrefix(name, gatePrefix); ok {
			spelt[i] = "gate `" + gate + "`"
		} else if strings.Contains(name, ".") {
			spelt[i] = "key `" + name + "`"
		} else {
			spelt[i] = "`--" + name + "`"
		}
	}
	return strings.Join(spelt, ", ")
}

func reference() string {
	var out []byte
	for _, section := range new(draft).table() {
		out = fmt.Appendf(out, "\n## %s\n\n| Flag | Value | Default | Meaning | Also |\n|---|---|---|---|---|\n", section.title)
		for _, s := range section.settings {
			kind, initial := strings.ReplaceAll(s.value.kind, "|", " or "), s.initial
			if initial != "" {
				initial = "`" + initial + "`"
			}
			out = fmt.Appendf(out, "| %s | %s | %s | %s | %s |\n", spell(s.name), kind, initial, s.help, spell(s.aliases...))
		}
	}
	for _, title := range []string{"Refused", "Accepted with a warning"} {
		out = fmt.Appendf(out, "\n## %s\n\n| Flags | Why |\n|---|---|\n", title)
		for _, group := range foreignFlags {
			var names []string
			for _, s := range group.settings() {
				names = append(names, s.name)
			}
			if group.refused == (title == "Refused") {
				out = fmt.Appendf(out, "| %s | %s%s |\n", spell(names...), strings.ToUpper(group.reason[:1]), group.reason[1:])
			}
		}
	}
	return string(out)
}

func TestReferenceIsCurrent(t *testing.T) {
	page, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	introduction, tables, _ := strings.Cut(string(page), referenceMarker)
	if *update {
		expectEqual(t, os.WriteFile(referencePage, []byte(introduction+referenceMarker+reference()), 0o644), nil)
	} else if tables != reference() {
		t.Error("docs/configuration.md is out of date; run this test with -update")
	}

	_, example, _ := strings.Cut(introduction, "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	invocation, err := loadFile(t, example, "")
	expectEqual(t, err, nil)
	expectEqual(t, invocation.Warnings, nil)
	expectEqual(t, invocation.Config.CheckBootstrap(), nil)
}
