package datadir

import (
	"errors"
	"os"
	"testing"
)

func TestNoClusterIsFoundedNextToTheDataThatWasMeant(t *testing.T) {
	older, newer := stopped(t, 1, v37), stopped(t, 2, inside)
	t.Chdir(t.TempDir())
	expect := func(got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	(&Dir{top: "a.rung"}).KeepEtcdOutOfDefault()
	expect(errors.Join(CheckDefault("a.rung"), CheckRenamed("a.rung", []string{"a"}), CheckParent(".")), nil)

	check(t, os.MkdirAll("b.etcd/member/snap", 0o700))
	expect(CheckDefault("b.rung"), ErrEtcd)
	expect(CheckRenamed("a.rung", []string{"a"}), ErrElsewhere)
	expect(CheckRenamed("a.rung", []string{"a", "b"}), nil)
	check(t, os.Rename(older, "b.rung"))
	expect(CheckDefault("b.rung"), ErrElsewhere)
	check(t, errors.Join(os.RemoveAll("b.etcd"), os.Remove("b.rung/member"))) // as the first release leaves it
	expect(CheckRenamed("a.rung", []string{"a"}), ErrElsewhere)
	expect(CheckParent("."), ErrElsewhere)

	check(t, os.Rename(newer, "c.etcd"))
	expect(CheckDefault("c.rung"), ErrElsewhere)
	expect(CheckParent("c.etcd"), nil)
	check(t, os.Rename("c.etcd/member", "c.etcd/member.old"))
	expect(CheckParent("c.etcd"), nil)
}
