package datadir

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestDataThatIsPutInWhileAProcessRunsIsLeftAlone(t *testing.T) {
	swapMember := func(path string) error {
		in := filepath.Join(path, memberName)
		return errors.Join(os.RemoveAll(in), os.Rename(filepath.Join(stopped(t, 8, inside), memberName), in))
	}
	swapAll := func(path string) error {
		return errors.Join(os.Rename(path, path+".old"), os.Rename(stopped(t, 8, v37), path))
	}
	joiner := func() *Dir { return mustOpen(t, filepath.Join(t.TempDir(), "data")) }
	for name, tc := range map[string]struct {
		running *Dir
		swap    func(path string) error
	}{
		"a joiner's member":    {joiner(), swapMember},
		"a joiner's directory": {joiner(), swapAll},
		"a member's member":    {used(t, 7, inside), swapMember},
		"a member's directory": {used(t, 7, v37), swapAll},
	} {
		t.Run(name, func(t *testing.T) {
			d := tc.running
			gen := fill(t, d, "rows")
			check(t, tc.swap(d.Path()))
			before := contents(t, d.Path())
			_, errNew := d.NewGeneration()
			var errStamp error
			if d.Empty() {
				errStamp = d.Create(member, gen)
			} else {
				_, errStamp = d.NextBoot(0)
			}
			for _, err := range []error{errNew, errStamp, d.Remove(gen)} {
				if !errors.Is(err, ErrMixed) {
					t.Errorf("got %v, want %v", err, ErrMixed)
				}
			}
			_ = d.Close() // a joiner's says why it cannot clean up
			if !maps.Equal(before, contents(t, d.Path())) {
				t.Fatal("the data that was put in has been changed")
			}
			expectWhole(t, mustOpen(t, d.Path()), 8)
		})
	}
}

func TestACopyThatFollowedOrDroppedTheLinks(t *testing.T) {
	followed := func() string {
		to := filepath.Join(t.TempDir(), "copy")
		check(t, exec.CommandContext(t.Context(), "cp", "-RL", stopped(t, 7, inside), to).Run())
		return to
	}
	expectWhole(t, mustOpen(t, followed()), 7)

	dropped := t.TempDir()
	check(t, os.Rename(filepath.Join(followed(), memberName), filepath.Join(dropped, memberName)))
	expectWhole(t, mustOpen(t, dropped), 7)

	for name, script := range map[string]func(member string) error{
		"deleted": os.RemoveAll,
		"emptied": func(member string) error { return errors.Join(os.RemoveAll(member), os.Mkdir(member, 0o700)) },
		"swapped": func(member string) error {
			return errors.Join(os.RemoveAll(member), os.Rename(filepath.Join(stopped(t, 8, inside), memberName), member))
		},
	} {
		path := followed()
		check(t, script(filepath.Join(path, memberName)))
		if _, err := Open(path, anyRelease); !errors.Is(err, ErrMixed) {
			t.Errorf("with its member %s: %v", name, err)
		}
	}
}

func TestDataUnderTheNameOfADraftIsNotDeleted(t *testing.T) {
	path := stopped(t, 7, inside)
	check(t, os.Rename(filepath.Join(path, memberName), filepath.Join(path, nextMemberName)))
	if _, err := Open(path, anyRelease); !errors.Is(err, ErrMixed) || !exists(path, nextMemberName, stampName) {
		t.Errorf("got %v, or the data has gone", err)
	}
}
