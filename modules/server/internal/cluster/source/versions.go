package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// Need is something that a move relies on, and that early patches of etcd lack.
type Need struct {
	// since gives the first patch of each series that has it. Later series all do.
	since []version.Version
	// lack says what the earlier ones do.
	lack string
}

// The needs.
var (
	Following = Need{[]version.Version{version.MustParse("3.5.18")}, "can leave deletions out of a watch"}
	Closing   = Need{[]version.Version{version.MustParse("3.5.28"), version.MustParse("3.6.9")}, "renews leases for clients that have been shut out"}
)

// TooOld says that a member's version lacks a need.
type TooOld string

func (e TooOld) Error() string { return string(e) }

// Needs returns a [TooOld] if the member's last answer shows that it lacks a need.
// Rung's versions follow etcd's series, and not its patches.
func (p Probe) Needs(n Need) error {
	if p.Status == nil {
		return nil
	}
	release, _, _ := strings.Cut(p.Status.Version, "-")
	has, err := version.Parse(release)
	if err != nil {
		return TooOld(fmt.Sprintf("%s gives its version as %.40q, which is not one of etcd's", p.URL, p.Status.Version))
	}
	needed := n.since[0]
	if i := slices.IndexFunc(n.since, func(v version.Version) bool { return v.Series() == has.Series() }); i >= 0 {
		needed = n.since[i]
	}
	if has.Less(needed) && (!p.rung || has.Series() != needed.Series()) {
		return TooOld(fmt.Sprintf("%s runs version %s, which %s; upgrade the source to %s or later first", p.URL, has, n.lack, needed))
	}
	return nil
}

// InEtcd is [Probe.Needs] for an etcd that need not be running, and that the error calls name.
func (n Need) InEtcd(name, release string) error {
	return Probe{Member: &Member{link: &link{URL: name}}, Status: &pb.StatusResponse{Version: release}}.Needs(n)
}

func (m *Member) isRung(ctx context.Context) (bool, error) {
	// Rung refuses a preflight without a target at once. Its status would wait for every member.
	_, err := admin.NewClient(m).Preflight(ctx, "")
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled {
		return false, err
	}
	return status.Code(err) != codes.Unimplemented, nil
}

// Move returns the state of the source's own move, or nil if it has none.
func (m *Member) Move(ctx context.Context) (*admin.MoveStatus, error) {
	s, err := admin.NewClient(m).Status(ctx)
	if err != nil {
		if status.Code(err) == codes.Unimplemented {
			err = nil
		}
		return nil, err
	}
	return s.Move, nil
}

// ClusterVersion returns the series of the source's oldest member, of which --follow
// need not know.
func (m *Member) ClusterVersion(ctx context.Context) (v version.Version, err error) {
	var reply struct {
		Cluster string `json:"etcdcluster"`
	}
	if err := m.get(ctx, "/version", func(body io.Reader) error { return json.NewDecoder(body).Decode(&reply) }); err != nil {
		return v, err
	}
	if v, err = version.Parse(reply.Cluster); err != nil {
		return v, errors.New("its cluster version is not decided")
	}
	return v, nil
}
