package move

import (
	"math"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// run deletes the keys from "a" through "c" at revision 7.
func run(sub, count uint32, lease int64) *recordpb.MoveChange {
	return &recordpb.MoveChange{Revision: 7, Sub: sub, Key: []byte("a"), Run: &recordpb.MoveRun{Last: []byte("c"), Count: count, Lease: lease}}
}

func TestARunCountsTheKeysOfItsOwnBatch(t *testing.T) {
	f := following(t)
	f.must(f.apply(mirrored(false, created("c", 6, 0), created("d", 6, 1), run(0, 2, 0), created("e", 7, 2))))
	f.expect(7, "d@6", "e@7")
}

func TestARunThatDoesNotFitTheCopyDivergesAndDeletesNothing(t *testing.T) {
	for name, c := range map[string]changes{
		"too few keys":  {run(0, 1, 0)},
		"too many keys": {run(0, 3, 0)},
		"another lease": {run(0, 2, 9)},
		"a put inside":  {created("b", 7, 0), run(1, 2, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			f := following(t)
			f.must(f.apply(mirrored(false, created("c", 6, 0)), mirrored(false, c...)))
			if s := f.Current(); s.Phase != Diverged {
				t.Fatalf("the state is %+v", s)
			}
			f.expect(6, "a@5", "c@6")
		})
	}
}

func TestAMalformedRunIsRefused(t *testing.T) {
	f, put := following(t), created("a", 7, 0)
	put.Run = run(0, 1, 0).Run
	for _, c := range (changes{put, run(0, 0, 0), run(2, math.MaxUint32, 0)}) {
		if err := f.apply(mirrored(false, c)); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func TestADowngradeLeavesAGapForAStagedRun(t *testing.T) {
	f := following(t)
	f.must(f.apply(mirrored(false, created("c", 6, 0)), mirrored(true, run(0, 2, 0))))
	f.must(storage.Write(f.backend, f.Writer().ForgetSafeguards))
	if err := f.apply(mirrored(false, created("d", 7, 2))); status.Code(err) != codes.OutOfRange {
		t.Fatal(err)
	}
	f.expect(6, "a@5", "c@6")
}
