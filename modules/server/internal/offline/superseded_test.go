package offline

import "testing"

func TestInspectFailsOnADirectoryThatIsSuperseded(t *testing.T) {
	m := populated(t, v37)
	history, err := m.Dir.LoadHistory()
	check(t, err)
	check(t, m.Dir.MarkSuperseded(history, m.Dir.Stamp().MemberID))
	path := m.Dir.Path()
	m.Close()
	unchanged(t, path, func() {
		stdout, stderr := runOn(t, drivers, exitFailure, "inspect", "--data-dir", path)
		mentions(t, stdout, "Superseded:", "Keys:")
		mentions(t, stderr, "a server refuses this directory", "older copy", "member remove")
	})
}
