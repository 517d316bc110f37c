package admin

import (
	"context"

	"github.com/rungkv/rung/modules/core/downgrade"
)

// ServiceName is the name of the gRPC service.
const ServiceName = "rung.Admin"

// Service is what a member offers and a [Client] calls. Every call can be
// repeated safely. With authentication on, Status needs a user, and the others
// the root role. Errors are gRPC statuses, in etcd's words where it has them.
//
// A later release may add calls. A stand-in for a member, as in a test, must
// embed a Service to keep compiling.
type Service interface {
	// Status answers even without a quorum.
	Status(ctx context.Context) (*Status, error)

	// Hold keeps the cluster version from rising, and Finalize ends the hold.
	Hold(ctx context.Context) error
	Finalize(ctx context.Context) error

	// Preflight surveys every member for a downgrade to a release such as
	// "3.5", and changes nothing.
	Preflight(ctx context.Context, target string) (*downgrade.Verdict, error)

	// Downgrade runs the preflight and, if its verdict is clear, lowers the
	// cluster version. It does not wait for the members to migrate. If the
	// cluster is at the target already, the verdict is clear and empty.
	Downgrade(ctx context.Context, request DowngradeRequest) (*downgrade.Verdict, error)

	// CancelDowngrade ends a downgrade, if there is one.
	CancelDowngrade(ctx context.Context) error

	// Move checks a step of a move from another cluster and, if nothing blocks it, takes it.
	// A step that was taken earlier is reported as done.
	Move(ctx context.Context, request MoveRequest) (*MoveReport, error)

	// Missing returns a page of the changes that the source of an abandoned move lacks.
	Missing(ctx context.Context, from MissingPosition) (*MissingPage, error)

	// KeysAt returns a page of keys from the history or, once that is compacted, from the
	// continuous backup. The code OutOfRange says that this member finds the revision or
	// the time in neither.
	KeysAt(ctx context.Context, request KeysRequest) (*KeysPage, error)
}

// DowngradeRequest asks for a downgrade.
type DowngradeRequest struct {
	// Target is a release, such as "3.5".
	Target string `json:"target"`
	// IgnoreUnreachable goes ahead although members are down. Each of them
	// must then come back on its present binary, or be replaced.
	IgnoreUnreachable bool `json:"ignore_unreachable,omitempty"`
}

// empty is the request or the reply of a call that has none.
type empty struct{}

func fullName(method string) string { return "/" + ServiceName + "/" + method }
