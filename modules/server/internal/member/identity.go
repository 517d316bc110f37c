package member

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// checkOwnData refuses a directory that is one member's under the settings of another.
func (r *replica) checkOwnData(cfg *config.Config) error {
	cluster := r.state.Members.Current()
	owner, listed := cluster.Member(r.stamp.MemberID)
	urls, err := membership.NormalizeURLs(cfg.AdvertisePeerURLs.Strings())
	if err != nil {
		return fmt.Errorf("--initial-advertise-peer-urls: %w", err)
	}
	meant, mixedUp := meantInstead(owner, cluster.Members, cfg.Name, urls)
	if !listed || !mixedUp {
		return nil
	}
	return fmt.Errorf("data directory %s holds the data of member %s (%s, at %s), but --name=%s and --initial-advertise-peer-urls=%s "+
		"stand for member %[7]s (%[8]s, at %[9]s). Give each member its own data back. If that of %[7]s is lost: `etcdctl member remove %[8]s`, "+
		"`etcdctl member add`, and start it on an empty directory with --initial-cluster-state=existing. "+
		"If member %[2]s has moved here with `etcdctl member update`, start it once with its former --name",
		cfg.DataDir, owner, owner.ID, strings.Join(owner.PeerURLs, ","), cfg.Name, strings.Join(urls, ","),
		meant, meant.ID, strings.Join(meant.PeerURLs, ","))
}

// meantInstead returns the other member for which a name and peer URLs stand. A member
// may be renamed, and may have been given any address while it was down, so either
// its listed name or one of its listed URLs shows that the owner is meant.
func meantInstead(owner membership.Member, members []membership.Member, name string, urls []string) (membership.Member, bool) {
	atAddress := func(m membership.Member) bool {
		return slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(urls, url) })
	}
	named := func(m membership.Member) bool { return m.Name == name }
	if atAddress(owner) || named(owner) {
		return membership.Member{}, false
	}
	for _, matches := range []func(membership.Member) bool{atAddress, named} {
		if i := slices.IndexFunc(members, matches); i >= 0 {
			return members[i], true
		}
	}
	return membership.Member{}, false
}
