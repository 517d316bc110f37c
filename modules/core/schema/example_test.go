package schema_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

// Release 1.1 adds an e-mail address to each user, and 1.2 adds an audit
// table. Going back to 1.0 drops both.
func Example() {
	const cursors, users, audit = 0, 1, 2
	v10, v11, v12 := version.MustParse("1.0"), version.MustParse("1.1"), version.MustParse("1.2")
	dropEmail := func(_, row []byte) ([]byte, bool, error) {
		name, _, had := bytes.Cut(row, []byte(","))
		return name, had, nil
	}
	s, err := schema.New(cursors,
		schema.Table{ID: cursors, Name: "cursors", Since: v10, Local: true},
		schema.Table{ID: users, Name: "users", Since: v10, Fields: []schema.Field{
			{Name: "name", Since: v10},
			{Name: "email", Since: v11, Down: dropEmail, Lossy: true},
		}},
		schema.Table{ID: audit, Name: "audit", Since: v12},
	)
	if err != nil {
		log.Fatal(err)
	}

	db := newMemory()
	_ = db.Put(users, []byte("1"), []byte("ada,ada@example.org"))
	_ = db.Put(users, []byte("2"), []byte("bob"))
	_ = db.Put(audit, []byte("1"), []byte("ada logged in"))

	plan, err := s.Plan(v12, v10)
	if err != nil {
		log.Fatal(err)
	}
	estimate, err := plan.Estimate(context.Background(), db)
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range estimate.Steps {
		fmt.Printf("%s: %d of %d rows\n", step, step.Changed.Rows, step.Scanned)
	}

	run := schema.Run{Plan: plan, Attempt: 1, Limit: schema.Volume{Rows: 1000, Bytes: 1 << 20}}
	if err := run.Finish(context.Background(), db, nil); err != nil {
		log.Fatal(err)
	}
	fmt.Println(db.table(users), db.table(audit))
	// Output:
	// drop table audit (1.2.0): 1 of 1 rows
	// drop field users.email (1.1.0): 1 of 2 rows
	// map[1:ada 2:bob] map[]
}
