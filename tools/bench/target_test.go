package main

import (
	"strings"
	"testing"
)

func TestVerdicts(t *testing.T) {
	o := overload{name: "case", targets: []target{atMost(peakMemory, 100), atMostPerSize(processorTime, 5), nearEtcd(elapsed)}}
	type figures = map[string]float64
	for _, test := range []struct {
		name       string
		rung, etcd figures
		want       string
	}{
		{"at every limit", figures{peakMemory: 100, processorTime: 50, elapsed: 3}, figures{elapsed: 2}, "holds"},
		{"memory", figures{peakMemory: 101, processorTime: 50, elapsed: 3}, figures{elapsed: 2}, "**misses**: peak memory, MiB: 101 > 100"},
		{"processor", figures{peakMemory: 1, processorTime: 51, elapsed: 3}, figures{elapsed: 2}, "**misses**: processor time, s: 51 > 50"},
		{"slower than etcd", figures{peakMemory: 1, processorTime: 1, elapsed: 4}, figures{elapsed: 2}, "**misses**: time, s: 4 > 3"},
		{"a failure", figures{failures: 1, peakMemory: 1, processorTime: 1, elapsed: 1}, figures{elapsed: 2}, "**misses**: failures: 1 > 0"},
		{"stopped", figures{unfinished: 1}, figures{elapsed: 2}, "**misses**: runs stopped or broken off: 1 > 0"},
		{"nothing measured", figures{}, figures{elapsed: 2}, "**misses**: peak memory, MiB: not measured"},
		{"etcd stopped", figures{peakMemory: 1, processorTime: 1, elapsed: 1}, figures{unfinished: 1}, "not compared with etcd"},
	} {
		t.Run(test.name, func(t *testing.T) {
			const size = 10
			results, report := new(table), new(verdicts)
			for system, values := range map[string]figures{"a+b": test.rung, control: test.etcd} {
				results.add(o.figure(size, unfinished), system, 0)
				results.add(o.figure(size, failures), system, 0)
				for name, value := range values {
					results.add(o.figure(size, name), system, value)
				}
			}
			report.judge(o, size, results)
			var printed strings.Builder
			err := report.print(&printed)
			if !strings.Contains(printed.String(), "| case ×10 | "+test.want+" |\n") || (err != nil) != strings.Contains(test.want, "misses") {
				t.Fatalf("got %v and%s", err, printed.String())
			}
		})
	}
}
