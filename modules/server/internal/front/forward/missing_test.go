package forward

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/admin"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestPagesOfMissingChangesHoldEachOnce(t *testing.T) {
	// A page ends within a revision for its bytes, and after one for the rows that it has read.
	for _, c := range []struct{ keys, size int }{{9, missingPageBytes / 4}, {9000, 1}} {
		n, value := st.NewNode(t), strings.Repeat("v", c.size)
		want := []string{"3 first false"}
		var puts []proto.Message
		for i := range c.keys {
			puts, want = append(puts, st.Put(fmt.Sprint(i), value)), append(want, fmt.Sprint("4 ", i, " false"))
		}
		n.Do(st.Put("trailed", ""), st.Put("first", ""), st.Txn(puts...), st.Delete("first", ""))
		want = append(want, "5 first true")

		var got []string
		pages := 0
		for from := (&admin.MissingPosition{Revision: 3}); from != nil && pages < 10; pages++ {
			page, size := new(admin.MissingPage), 0
			statetest.Check(t, fillMissing(t.Context(), n.Keys, *from, page))
			for _, change := range page.Changes {
				got, size = append(got, fmt.Sprintf("%d %s %t", change.Revision, change.Key, change.Deleted)), size+len(change.Value)
			}
			if from = page.Next; size > missingPageBytes+c.size {
				t.Fatalf("a page has %d bytes of values", size)
			}
		}
		if statetest.Equal(t, got, want); pages < 2 {
			t.Fatalf("%d keys took %d pages", c.keys, pages)
		}
	}
}
