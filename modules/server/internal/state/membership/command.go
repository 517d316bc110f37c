package membership

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Proposer gets a command applied, and returns this member's result.
type Proposer interface {
	Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error)
}

// Propose offers a command that was decided on in state s.
func (s *State) Propose(ctx context.Context, p Proposer, c *recordpb.ClusterCommand) (proto.Message, error) {
	c.Generation = s.Generation
	return p.Propose(ctx, &recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: c}})
}

// IsVersionTransition reports whether applying c can change the cluster
// version at once. The other commands at most open a raise, and no promise for
// it can follow an offline migration's reset.
func IsVersionTransition(c *recordpb.ClusterCommand) bool {
	switch c.GetOp().(type) {
	case *recordpb.ClusterCommand_Initialize, *recordpb.ClusterCommand_Promise, *recordpb.ClusterCommand_Downgrade:
		return true
	default:
		return false
	}
}

// Identity is what a member announces besides its range.
type Identity struct {
	ID         consensus.ID
	Name       string
	ClientURLs []string
	Backend    backend.Name
	Consensus  consensus.Name
}

// Announce is the command by which a running member introduces itself.
func Announce(self Identity, r version.Range) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(self.ID), Op: &recordpb.ClusterCommand_Announce{Announce: &recordpb.MemberAnnounce{
		Range: encodeRange(r), Name: self.Name, ClientUrls: self.ClientURLs,
		Backend: string(self.Backend), Consensus: string(self.Consensus),
	}}}
}

// Join is the command for [version.State.Join].
func Join(id consensus.ID, r version.Range) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(id), Op: &recordpb.ClusterCommand_Join{Join: encodeRange(r)}}
}

// Initialize is the command for [version.State.Initialize].
func Initialize(v version.Version) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Op: &recordpb.ClusterCommand_Initialize{Initialize: v.String()}}
}

// Promise is the command for [version.State.Promise].
func Promise(id consensus.ID, raise version.Raise) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(id), Op: &recordpb.ClusterCommand_Promise{Promise: encodeStep(raise.Name, raise.Target)}}
}

// Hold is the command for [version.State.Hold].
func Hold() *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Op: &recordpb.ClusterCommand_Hold{Hold: true}}
}

// Finalize is the command for [version.State.Finalize].
func Finalize() *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Op: &recordpb.ClusterCommand_Hold{Hold: false}}
}

// Downgrade is the command for [version.State.Downgrade].
func Downgrade(target version.Version) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Op: &recordpb.ClusterCommand_Downgrade{Downgrade: target.String()}}
}

// Migrated is the command for [version.State.Migrated].
func Migrated(id consensus.ID, downgrade consensus.Index, to version.Version) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(id), Op: &recordpb.ClusterCommand_Migrated{Migrated: encodeStep(downgrade, to)}}
}

// Cancel is the command for [version.State.Cancel].
func Cancel() *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Op: &recordpb.ClusterCommand_Cancel{Cancel: &recordpb.DowngradeCancel{}}}
}

// Add is the command that adds a member, whose URLs must be normalized.
func Add(m Member, maxLearners uint32) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(m.ID), Op: &recordpb.ClusterCommand_Add{Add: &recordpb.MemberAdd{
		PeerUrls: m.PeerURLs, Learner: m.Learner, MaxLearners: maxLearners,
	}}}
}

// Remove is the command that removes a member.
func Remove(id consensus.ID) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(id), Op: &recordpb.ClusterCommand_Remove{Remove: &recordpb.MemberRemove{}}}
}

// Update is the command that gives a member other, normalized, peer URLs.
func Update(id consensus.ID, peerURLs []string) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(id), Op: &recordpb.ClusterCommand_Update{Update: &recordpb.MemberUpdate{PeerUrls: peerURLs}}}
}

// Promote is the command that makes a learner a voter.
func Promote(id consensus.ID) *recordpb.ClusterCommand {
	return &recordpb.ClusterCommand{Member: uint64(id), Op: &recordpb.ClusterCommand_Promote{Promote: &recordpb.MemberPromote{}}}
}
