package rig

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// EtcdTool returns the path of etcd 3.7's "etcdctl" or "etcdutl".
func EtcdTool(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(Built(t, "RUNG_ETCD_TOOLS", "bin/etcd"), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: build it with \"make etcd\"", err)
	}
	return path
}

// Installed returns the program that a variable names, or else the one on PATH.
// The advice says how to install it.
func Installed(t *testing.T, program, variable, advice string) string {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv(variable), program))
	if err != nil {
		t.Fatalf("%v\nInstall %s, and put it on PATH or set %s to its path:\n\t%s", err, program, variable, advice)
	}
	path, err = filepath.Abs(path)
	require.NoError(t, err)
	return path
}

// Built returns the directory that a variable names, or else the fallback. A
// relative path starts at the repository's root, three levels above a test.
func Built(t *testing.T, variable, fallback string) string {
	t.Helper()
	dir := cmp.Or(os.Getenv(variable), fallback)
	if filepath.IsAbs(dir) {
		return dir
	}
	dir, err := filepath.Abs(filepath.Join("..", "..", "..", dir))
	require.NoError(t, err)
	return dir
}
