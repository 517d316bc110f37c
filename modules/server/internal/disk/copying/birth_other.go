//go:build !linux

package copying

func birthTime(string) int64 { return 0 }
