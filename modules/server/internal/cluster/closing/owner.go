package closing

import (
	"context"
	"fmt"

	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc"
)

// CheckOwner returns [ErrOtherMove] if the source holds the record of another cluster.
// Reserved users alone prove nothing: a former leader's request may add one after its
// closing has been undone.
func CheckOwner(ctx context.Context, conn grpc.ClientConnInterface, clusterID uint64, key string) error {
	s, err := read(ctx, conn)
	if err != nil {
		return err
	}
	return s.checkOwner(clusterID, key)
}

// checkOwner also goes by the key, since a cluster that is forced anew gets another ID.
func (s *source) checkOwner(clusterID uint64, key string) error {
	if s.record == nil || s.record.ClusterID == clusterID || bcrypt.CompareHashAndPassword(s.record.KeyHash, []byte(key)) == nil {
		return nil
	}
	return fmt.Errorf("%w: that of the cluster %x; go back there, or run rungctl move abandon on the source", ErrOtherMove, s.record.ClusterID)
}
