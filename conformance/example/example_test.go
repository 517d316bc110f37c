package example_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/rungkv/rung/conformance/example"
	"github.com/rungkv/rung/modules/core/backend"
)

// Every engine is used like this: write in a batch, and read from a view.
func Example() {
	const fruit backend.Table = 1
	check := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			log.Panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	engine, err := example.Driver{}.Open(dir, backend.Options{})
	check(err)

	batch, err := engine.Batch()
	check(err)
	check(batch.Put(fruit, []byte("pear"), []byte("green")), batch.Put(fruit, []byte("cherry"), []byte("red")))
	check(batch.Commit()) // visible
	check(engine.Sync())  // durable

	view, err := engine.View()
	check(err)
	rows := view.Cursor(fruit, nil, nil)
	for rows.Next() {
		fmt.Printf("%s is %s\n", rows.Key(), rows.Value())
	}
	check(rows.Close(), view.Close(), engine.Close())
	// Output:
	// cherry is red
	// pear is green
}
