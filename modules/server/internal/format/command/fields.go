package command

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Restrict leaves for [Seal] only what every member reads alike at a cluster version.
// It drops a field of etcd's API that the version does not know, as an older etcd
// would. It refuses such an enum value or such a case of a oneof, for which no
// default is safe. A field that no release knows may stay, since Seal leaves it out.
func Restrict(c *recordpb.Command, cluster version.Version) error {
	if cluster.IsZero() {
		cluster = first()
	}
	return restrictCommand(c, cluster)
}

// Needs returns the lowest release that can express c.
func Needs(c *recordpb.Command) version.Version { return needsCommand(c, first()) }

func unknownCase(name string, cluster version.Version) error {
	return status.Errorf(codes.InvalidArgument, "rung: %s is not known at cluster version %s", name, cluster)
}

func unknownValue(value int32, field string, cluster version.Version) error {
	return status.Errorf(codes.InvalidArgument, "rung: %d is not a value of %s at cluster version %s", value, field, cluster)
}

func newer(a, b version.Version) version.Version {
	if a.Less(b) {
		return b
	}
	return a
}
