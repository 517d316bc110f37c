package display

import "testing"

func TestShellWord(t *testing.T) {
	for text, want := range map[string]string{
		"/registry/": "/registry/",
		"":           "''",
		"~a b$(c)*é": "'~a b$(c)*é'",
		"it's":       `'it'\''s'`,
		"a\n1'\xff":  `$'a\0121\047\377'`,
	} {
		if got := ShellWord(text); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
