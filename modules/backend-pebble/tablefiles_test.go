package pebble

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

type countingPacer struct{ steps int }

func (p *countingPacer) Step() { p.steps++ }

func TestCompactionsGiveWayOnlyWhileTheyKeepUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := new(countingPacer)
		pace := &compactionPace{pacer: pacer}
		expect := func(when string, category vfs.DiskWriteCategory, want int) {
			t.Helper()
			file, err := tableFS{vfs.NewMem(), pace}.Create("1.sst", category)
			if err != nil {
				t.Fatal(err)
			}
			pacer.steps = 0
			if _, err := file.Write([]byte("block")); err != nil || pacer.steps != want {
				t.Errorf("%s: %d steps and error %v, want %d steps", when, pacer.steps, err, want)
			}
		}
		pace.compactionBegan()
		expect("a flush", "pebble-memtable-flush", 0)
		expect("a compaction", compactionWrites, 1)
		for range pacedFlushes {
			pace.flushEnded()
			pace.compactionEnded()
			pace.compactionBegan()
		}
		expect("after compactions with no break", compactionWrites, 0)
		pace.compactionEnded()
		time.Sleep(compactionBreak)
		pace.compactionBegan()
		expect("after a break", compactionWrites, 1)
	})
}
