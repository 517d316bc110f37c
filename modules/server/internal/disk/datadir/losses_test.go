package datadir

import (
	"errors"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
)

func TestCheckLog(t *testing.T) {
	const continues, reset, refused = "continues", "reset", "refused"
	for name, tc := range map[string]struct {
		empty, firstBoot bool
		snapshot         consensus.Index
		state            consensus.Position
		want             string
	}{
		"at the base":                {state: consensus.Position{Index: 5, Term: 2}, want: continues},
		"at the end":                 {state: consensus.Position{Index: 6, Term: 2}, want: continues},
		"first start":                {empty: true, firstBoot: true, state: consensus.Position{Index: 9, Term: 2}, want: reset},
		"killed in an installation":  {snapshot: 9, state: consensus.Position{Index: 9, Term: 3}, want: reset},
		"snapshot over a stale tail": {snapshot: 6, state: consensus.Position{Index: 6, Term: 3}, want: reset},
		"lost end":                   {snapshot: 5, state: consensus.Position{Index: 7, Term: 2}, want: refused},
		"lost overwrite":             {state: consensus.Position{Index: 6, Term: 3}, want: refused},
		"lost log":                   {empty: true, snapshot: 9, state: consensus.Position{Index: 9, Term: 2}, want: refused},
		"state behind the log":       {state: consensus.Position{Index: 4, Term: 2}, want: refused},
	} {
		t.Run(name, func(t *testing.T) {
			d := created(t)
			log, err := raftlog.Open(d.LogPath(), raftlog.Options{})
			check(t, err)
			defer func() { check(t, log.Close()) }()
			if !tc.empty {
				check(t, log.Reset(5, 2))
				check(t, log.Append([]consensus.Record{{Index: 6, Term: 2}}))
			}
			if !tc.firstBoot {
				_, err = d.NextBoot(0)
				check(t, err)
			}
			_, err = d.SwitchToSnapshot(fill(t, d, "snapshot"), tc.snapshot, v34)
			check(t, err)
			_, err = d.SwitchToCopy(fill(t, d, "converted"), "bbolt")
			check(t, err)

			ok, err := d.CheckLog(log, tc.state)
			if ok != (tc.want == continues) || errors.Is(err, ErrDamaged) != (tc.want == refused) {
				t.Fatalf("got %t, %v; want %s", ok, err, tc.want)
			}
		})
	}
}

func TestMigrationsAreCountedUntilASnapshot(t *testing.T) {
	d := created(t)
	migrated := d.Live()
	check(t, d.RecordMigrations(migrated, 2))
	_, err := d.SwitchToCopy(fill(t, d, "converted"), "bbolt")
	check(t, err)
	check(t, d.CheckMigrations(3))
	if err := d.CheckMigrations(1); !errors.Is(err, ErrDamaged) {
		t.Fatalf("an undone migration gave %v", err)
	}
	_, err = d.SwitchToSnapshot(fill(t, d, "snapshot"), 9, v34)
	check(t, err)
	check(t, d.RecordMigrations(migrated, 3))
	check(t, d.CheckMigrations(0))
}
