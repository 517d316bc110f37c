package gate

import (
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// takeOver returns a member that has closed its source, and a backup from before that.
func takeOver(t *testing.T, withAuth bool) (*fixture, st.Backup) {
	s := st.New(t, st.Version, st.Version)
	if s.Do(st.Put("a", "1")); withAuth {
		s.EnableAuth()
	}
	f, open := newFixture(t, s), s.Backup()
	f.TakeOver(func() {
		statetest.Check(t, f.keeper.Close(t.Context(), f.Member(), users.Closing{Key: st.Key, Copied: true}))
	})
	return f, open
}

func (f *fixture) abandon() {
	f.Move.Source.Do(&pb.AuthUserDeleteRequest{Name: closing.User})
}

// pause leaves the gate as a process finds it that has stood still for a time.
func (f *fixture) pause(length time.Duration) {
	synctest.Wait()
	d := &f.deciding
	d.mu.Lock()
	defer d.mu.Unlock()
	v := *d.verdict.Load()
	for _, at := range []*time.Time{&d.ticked, &d.resumed, &d.led, &d.looked, &v.until} {
		*at = at.Add(-length)
	}
	d.verdict.Store(&v)
}

func TestFindings(t *testing.T) {
	opened := func(f *fixture) {
		_, err := closing.Open(f.t.Context(), f.Member(), f.Local.ID, "", 0)
		statetest.Check(f.t, err)
	}
	for name, c := range map[string]struct {
		happen func(f *fixture, s *st.Source, open st.Backup)
		want   Finding
	}{
		"restarted": {func(_ *fixture, s *st.Source, _ st.Backup) { s.Stop(); s.Start() }, AsLeft},
		"gone":      {func(_ *fixture, s *st.Source, _ st.Backup) { s.Stop() }, Unreachable},
		"another":   {func(_ *fixture, s *st.Source, open st.Backup) { s.Restore(open, st.ClusterID+1) }, Unreachable},
		"auth off":  {func(_ *fixture, s *st.Source, _ st.Backup) { s.Do(new(pb.AuthDisableRequest)) }, OpenedByHand},
		"restored":  {func(_ *fixture, s *st.Source, open st.Backup) { s.Restore(open, st.ClusterID) }, Replaced},
		"restored and marked": {func(_ *fixture, s *st.Source, open st.Backup) {
			s.Restore(open, st.ClusterID)
			s.Do(&pb.LeaseGrantRequest{ID: closing.MarkID, TTL: 60})
		}, Abandoned},
		"being opened": {func(f *fixture, _ *st.Source, _ st.Backup) { f.abandon() }, Abandoned},
		"opened":       {func(f *fixture, _ *st.Source, _ st.Backup) { opened(f) }, Abandoned},
	} {
		t.Run(name, func(t *testing.T) {
			for _, withAuth := range []bool{false, true} {
				synctest.Test(t, func(t *testing.T) {
					f, open := takeOver(t, withAuth)
					m := f.Member()
					c.happen(f, f.Move.Source, open)
					time.Sleep(2 * time.Second)
					if got := Look(t.Context(), f.Local.State(), m, true); got != c.want {
						t.Fatalf("with auth %t, the finding is %d, want %d", withAuth, got, c.want)
					}
				})
			}
		})
	}
}

func TestAMemberStandsDownWithinTheNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := takeOver(t, true)
		f.run()
		f.admits(time.Second, nil)
		// The member that it would ask first does not answer.
		f.Move.Source.Members[0].Hangs.Store(true)
		f.abandon()
		time.Sleep(closing.Notice)
		if st.Fails(t, f.Blocked(), string(errOpened)); !f.StandsDown() {
			t.Fatal("the member does not stand down")
		}
	})
}

func TestAClusterInServiceOutlastsItsSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, open := takeOver(t, false)
		s := f.Move.Source
		f.run()
		f.admits(time.Second, nil)
		s.Do(new(pb.AuthDisableRequest))
		f.admits(5*time.Second, nil)
		s.Stop()
		f.admits(time.Minute, nil)
		f.pause(2 * pauseLimit)
		f.admits(0, nil)

		// A restored source is not taken for an opened one when its log has grown.
		s.Restore(open, st.ClusterID)
		f.admits(5*time.Second, nil)
		for range f.Local.State().Source.Index {
			s.Do(st.Put("a", "later"))
		}
		if f.admits(5*time.Second, nil); f.Finding() != Replaced {
			t.Fatalf("the finding is %d", f.Finding())
		}
	})
}

func TestAMemberThatWakesLooksBeforeItServesOrWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := takeOver(t, false)
		f.run()
		f.admits(time.Second, nil)
		m := f.WhileClosed(f.Local.State(), f.Member())
		_, err := m.Txn(t.Context(), st.Txn(st.Put("a", "2")))
		statetest.Check(t, err)

		// With auth off again, the source itself would take the write.
		f.pause(closing.Notice)
		f.Move.Source.Do(new(pb.AuthDisableRequest))
		f.abandon()
		st.Fails(t, f.Blocked(), string(errNotLooked))
		_, err = m.Txn(t.Context(), st.Txn(st.Put("a", "3")))
		st.Fails(t, err, string(errOpened))
		f.admits(0, errOpened)
	})
}

func TestAClusterThatReturnsFromAnOutageWaits(t *testing.T) {
	outages := map[string]func(*fixture){
		"a pause": func(f *fixture) { f.pause(2 * outageLimit) },
		"no leader": func(f *fixture) {
			f.leaderless.Store(true)
			time.Sleep(2 * outageLimit)
			f.leaderless.Store(false)
		},
	}
	for name, c := range map[string]struct {
		end  func(*fixture)
		want error
	}{
		"the source is back":    {func(f *fixture) { f.Move.Source.Start() }, nil},
		"a member vouches":      {func(f *fixture) { f.vouches.Store(true) }, nil},
		"the operator vouches":  {(*fixture).Overrule, nil},
		"it was opened by hand": {func(f *fixture) { f.Move.Source.Do(new(pb.AuthDisableRequest)); f.Move.Source.Start() }, errMayBeOpen},
		"it was abandoned":      {func(f *fixture) { f.abandon(); f.Move.Source.Start(); f.Overrule() }, errOpened},
	} {
		for kind, outage := range outages {
			t.Run(kind+", and "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f, _ := takeOver(t, false)
					f.run()
					f.admits(time.Second, nil)
					f.Move.Source.Stop()
					outage(f)
					f.admits(0, errMayBeOpen)
					c.end(f)
					if f.admits(5*time.Second, c.want); f.StandsDown() != (c.want != nil) {
						t.Fatalf("StandsDown is %t", f.StandsDown())
					}
				})
			})
		}
	}
}
