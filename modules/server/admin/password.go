package admin

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// UserKey and PasswordKey name the metadata that [WithPassword] adds.
const (
	UserKey     = "rung-user-bin"
	PasswordKey = "rung-password-bin"
)

// WithPassword lets a client that has not logged in call Status, and nothing else.
// A login needs a quorum, whereas the member checks this password against its own
// copy of the users.
func WithPassword(ctx context.Context, user, password string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, UserKey, user, PasswordKey, password)
}
