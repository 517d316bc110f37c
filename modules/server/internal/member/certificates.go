package member

import (
	"errors"
	"net/http"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/front/gateway"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// checkCertificates returns the reasons for which new TLS connections fail.
func (e *environment) checkCertificates() error {
	now := e.host.Now()
	return errors.Join(e.clientTLS.Check(now), e.peerTLS.Check(now))
}

// watchCertificates follows the TLS files, and logs what is wrong with them. A member
// starts even with an expired certificate: its vote may be needed, its clock may not
// be set yet, and it recovers by itself once the file is replaced.
func (e *environment) watchCertificates() {
	for _, source := range []*tlsconfig.Source{e.clientTLS, e.peerTLS} {
		if source != nil {
			e.run(source.Run)
		}
	}
}

// saveCertificates comes once the member has its data and its ports, so that a start
// that is refused for either writes nothing.
func (e *environment) saveCertificates() error {
	return errors.Join(e.clientTLS.Save(), e.peerTLS.Save())
}

// guardPeerRoutes turns away those whom the handshake alone cannot tell from members. No web page
// has business on this port either, whatever --cors says.
func guardPeerRoutes(env *environment, members func() *membership.State, routes http.Handler) http.Handler {
	others := join.Joiner{Client: env.peerDialer().Client()}
	gate := &peer.Gate{TLS: env.peerTLS, Members: members, Ask: others.ListedURLs, Logger: env.logger}
	return gate.Guard(gateway.Access{}.Guard(routes))
}
