package faults

import (
	"context"
	"slices"
	"strings"

	"github.com/rungkv/rung/internal/cluster"
)

// add adds a member that is like the given one, and waits until it votes.
func (r *Runner) add(ctx context.Context, like *cluster.Member, role cluster.Role) error {
	settings := r.settingsOf(like)
	settings.Name, settings.Flags = "", nil
	m, err := r.Cluster.Add(ctx, settings, role)
	if err != nil {
		return err
	}
	r.admitToStore(m)
	others := r.members()
	err = r.whileAway(func() error {
		// The joiner compares its flags with the list of whichever member it asks.
		for _, other := range others {
			if err := other.AwaitReady(ctx); err != nil {
				return err
			}
		}
		return r.Disks.Attach(m)
	}, m)
	if err != nil {
		return err
	}
	if err := m.AwaitReady(ctx); err != nil {
		return err
	}
	if role == cluster.Learner {
		if err := r.Cluster.Promote(ctx, m); err != nil {
			return err
		}
	}
	if err := r.awaitVoters(ctx); err != nil {
		return err
	}
	r.Load.SetEndpoints(r.Cluster.Endpoints()...)
	return nil
}

// dispensable returns m, unless no other member runs its binary. Removing it could then raise
// the version, so it returns the member that was added last.
func (r *Runner) dispensable(m *cluster.Member) *cluster.Member {
	if slices.ContainsFunc(r.startingWith(m)[1:], func(other *cluster.Member) bool { return other.Binary == m.Binary }) {
		return m
	}
	members := r.members()
	return members[len(members)-1]
}

// retire takes the load off a member that is to be removed.
func (r *Runner) retire(m *cluster.Member) {
	r.change(m, func(s *process) { s.leaving = true })
	r.Load.SetEndpoints(slices.DeleteFunc(r.Cluster.Endpoints(), func(url string) bool { return url == m.ClientURL() })...)
}

func (r *Runner) isLeaving(m *cluster.Member) (leaving bool) {
	r.change(m, func(s *process) { leaving = s.leaving })
	return leaving
}

func (r *Runner) remove(ctx context.Context, m *cluster.Member) error {
	r.retire(m)
	err := r.Cluster.Remove(ctx, m)
	r.keepAway(m)
	m.Kill()
	return err
}

func (r *Runner) replace(ctx context.Context, m *cluster.Member) error {
	if err := r.remove(ctx, m); err != nil {
		return err
	}
	return r.add(ctx, m, cluster.Voter)
}

// presentMembers returns the flag that lists them.
func (r *Runner) presentMembers() string {
	var pairs []string
	for _, m := range r.members() {
		pairs = append(pairs, m.Name+"="+m.PeerURL())
	}
	return "--initial-cluster=" + strings.Join(pairs, ",")
}
