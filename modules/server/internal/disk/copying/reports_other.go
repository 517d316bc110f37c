//go:build !linux

package copying

// reports is empty on a system without inotify, so no deletion waits.
type reports struct{}

func openReports() *reports            { return nil }
func (*reports) add(string) int        { return 0 }
func (*reports) remove(int)            {}
func (*reports) close()                {}
func (*reports) all(func(report) bool) {}
