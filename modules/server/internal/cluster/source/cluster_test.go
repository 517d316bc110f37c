package source_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func pick(t *testing.T, c *source.Cluster) *source.Member {
	t.Helper()
	m, err := c.Pick(t.Context(), st.ClusterID)
	statetest.Check(t, err)
	return m
}

func TestContactLastsWhileAnyMemberAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version, st.Version, st.Version)
		c := s.Connect(source.Config{})
		first := c.Contact()
		for _, m := range s.Members {
			m.Stop()
			time.Sleep(5 * time.Second)
			m.Start()
			time.Sleep(5 * time.Second)
		}
		// A member that refuses the login has not been restored.
		s.EnableAuth()
		st.Await(t, "the refusal", c.Refuses)
		time.Sleep(10 * time.Second)
		if first == 0 || c.Contact() != first {
			t.Fatalf("the contact went from %d to %d", first, c.Contact())
		}
	})
}

func TestContactEndsWhenTheSourceMayHaveBeenRestored(t *testing.T) {
	for name, interrupt := range map[string]func(*st.Source, *source.Cluster){
		"a restart between two probes": func(s *st.Source, _ *source.Cluster) { s.Stop(); s.Start() },
		"a pause of this process":      func(_ *st.Source, c *source.Cluster) { c.Pause(time.Minute) },
		"members that hang": func(s *st.Source, _ *source.Cluster) {
			for _, m := range s.Members {
				m.Hangs.Store(true)
				defer m.Hangs.Store(false)
			}
			time.Sleep(4 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := st.New(t, st.Version, st.Version, st.Version)
				c := s.Connect(source.Config{})
				first := c.Contact()
				usable, cancel := c.WhileUsable(t.Context(), pick(t, c))
				defer cancel()
				interrupt(s, c)
				if synctest.Wait(); c.Contact() != 0 {
					t.Fatalf("the contact is %d, before any member has answered again", c.Contact())
				}
				st.Await(t, "another contact", func() bool { return c.Contact() > first })
				if usable.Err() == nil {
					t.Fatal("work from the former contact goes on")
				}
			})
		})
	}
}

func TestPickPrefersTheLeaderAndPassesOverMembersOfNoUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version, st.Version, st.Version)
		leader, second, third := s.Members[0], s.Members[1], s.Members[2]
		c := s.Connect(source.Config{URLs: st.URLs(third, second, leader)})
		picks := func(m *st.Member) {
			t.Helper()
			st.Await(t, "the choice of "+m.URL(), func() bool { return pick(t, c).URL == m.URL() })
		}
		picks(leader)
		usable, cancel := c.WhileUsable(t.Context(), pick(t, c))
		defer cancel()
		leader.Hangs.Store(true)
		picks(third)
		st.Fails(t, context.Cause(usable), leader.URL())
		third.Leaderless.Store(true)
		picks(second)

		second.Stop()
		synctest.Wait()
		_, err := c.Pick(t.Context(), st.ClusterID)
		st.Fails(t, err, third.URL()+": it has no leader")
		time.AfterFunc(time.Second, second.Start)
		if m := pick(t, c); m.URL != second.URL() {
			t.Fatalf("picked %s", m.URL)
		}
	})
}

func TestOnlyAMajorityOfTheURLsShowsAnotherCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version, st.Version, st.Version)
		c := s.Connect(source.Config{})
		for stopped, want := range []bool{true, true, false} {
			if m, err := c.Pick(t.Context(), st.ClusterID+1); m != nil || errors.Is(err, source.ErrOtherCluster) != want {
				t.Fatalf("with %d members stopped, got the member %v and the error %v", stopped, m, err)
			}
			s.Members[stopped].Stop()
			synctest.Wait()
		}
	})
}

func TestVersions(t *testing.T) {
	for _, c := range []struct {
		version            string
		rung               bool
		following, closing string
	}{
		{"3.4.37", false, "3.5.18 or later", "3.5.28 or later"},
		{"3.5.17", false, "3.5.18 or later", "3.5.28 or later"},
		{"3.5.18", false, "", "3.5.28 or later"},
		{"3.5.28", false, "", ""},
		{"3.6.8", false, "", "3.6.9 or later"},
		{"3.7.0-rc.1", false, "", ""},
		{"3.4.0", true, "3.5.18 or later", "3.5.28 or later"},
		{"3.5.13", true, "", ""},
		{"3.6.0", true, "", ""},
		{"latest", false, "not one of etcd's", "not one of etcd's"},
	} {
		t.Run(c.version, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := st.New(t, st.Version, c.version)
				s.Members[1].Rung = c.rung
				client := s.Connect(source.Config{})
				// One old member keeps the leader from being used too.
				_, err := client.Pick(t.Context(), 0)
				st.Fails(t, err, c.following)
				st.Fails(t, client.Probes()[1].Needs(source.Closing), c.closing)
				if n := s.Calls("AuthStatus"); n > 0 {
					t.Fatalf("AuthStatus was called %d times", n)
				}
			})
		})
	}
}
