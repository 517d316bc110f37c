package closing

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc"
)

// proxyName matches the names that Rung gives to proxies, which an open source has too.
var proxyName = regexp.MustCompile(`^` + ProxyPrefix + `[0-9a-f]{16}$`)

// Check returns [ErrOtherMove] if the source holds the record of another cluster. It also
// fails if a closing would replace a user or role that is the source's own.
//
// triedBefore says that the cluster may have closed the source in the past. A former
// leader's request can then have added a reserved user or role after the opening, though
// with no rights.
func Check(ctx context.Context, conn grpc.ClientConnInterface, clusterID uint64, key string, triedBefore bool) error {
	s, err := read(ctx, conn)
	if err != nil {
		return err
	}
	if s.record != nil || key != "" {
		return s.checkOwner(clusterID, key)
	}
	var taken []string
	for _, name := range names(s.Users) {
		if Reserved(name) && !proxyName.MatchString(name) && (!triedBefore || len(s.Users[name].Roles) > 0) {
			taken = append(taken, fmt.Sprintf("the user %.100q", name))
		}
	}
	for _, name := range names(s.Roles) {
		if Reserved(name) && (!triedBefore || len(s.Roles[name]) > 0) {
			taken = append(taken, fmt.Sprintf("the role %.100q", name))
		}
	}
	for _, serial := range s.serials {
		name := recordRole(serial)
		role, err := s.client.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
		if err != nil {
			return err
		}
		if !triedBefore || len(role.Perm) > 0 {
			taken = append(taken, fmt.Sprintf("the role %q", name))
		}
	}
	if len(taken) == 0 {
		return nil
	}
	const shown = 5
	if len(taken) > shown {
		taken = append(taken[:shown], fmt.Sprintf("%d more", len(taken)-shown))
	}
	return fmt.Errorf("the source has %s; a cut-over needs those names for itself, and would delete them. Add each under another name if it is in use, and delete it on the source", strings.Join(taken, ", "))
}

// checkOwner also goes by the key, since a cluster that is forced anew gets another ID.
func (s *source) checkOwner(clusterID uint64, key string) error {
	if s.record == nil || s.record.ClusterID == clusterID || bcrypt.CompareHashAndPassword(s.record.KeyHash, []byte(key)) == nil {
		return nil
	}
	return fmt.Errorf("%w: that of the cluster %x; go back there, or run rungctl move abandon on the source", ErrOtherMove, s.record.ClusterID)
}
