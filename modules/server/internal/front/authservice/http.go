package authservice

import (
	"net/http"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// RootOnly serves an HTTP route, while auth is on, only to a request whose
// Authorization header holds the token of a user with the root role.
func (g *Guard) RootOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := metadata.MD{rpctypes.TokenFieldNameSwagger: r.Header.Values("Authorization")}
		if err := g.RequireRoot(metadata.NewIncomingContext(r.Context(), token)); err != nil {
			http.Error(w, status.Convert(err).Message()+"; send the token of a user with the root role as Authorization", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
