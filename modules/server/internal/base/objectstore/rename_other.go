//go:build !linux

package objectstore

func renameExclusively(_, _ string) error { return errNoExclusiveName }
