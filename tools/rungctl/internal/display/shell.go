package display

import (
	"fmt"
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_/.,:@+-]+$`)

// ShellWord quotes text so that a shell reads it as one word. Text that is not printable
// gets the form $'...', which some small shells lack.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	if Printable(text) == text {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var b strings.Builder
	for _, c := range []byte(text) {
		if plainWord.Match([]byte{c}) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, `\%03o`, c)
		}
	}
	return "$'" + b.String() + "'"
}
