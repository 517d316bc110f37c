package main

import (
	"strings"
	"testing"
)

func TestTable(t *testing.T) {
	rate, failed, slowest := figure{"puts/s", median}, figure{"failed", total}, figure{"slowest, ms", worst}
	results := new(table)
	for _, v := range []float64{90, 130, 100} {
		results.add(rate, control, v)
		results.add(rate, "a+b", 2.5*v+(v-100))
		results.add(failed, control, v)
		results.add(slowest, "a+b", v/1000)
	}
	var printed strings.Builder
	results.print(&printed)
	const want = `| | etcd | a+b |
|---|---:|---:|
| puts/s | 100 ±20% | 250, **2.50×** ±7% |
| failed | 320 | - |
| slowest, ms | - | 0.130 |
`
	if printed.String() != want {
		t.Fatalf("got\n%s", printed.String())
	}
}
