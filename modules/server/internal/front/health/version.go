package health

import (
	"cmp"
	"net/http"
)

// Versions is the body of /version. Each is X.Y.Z with no suffix, since Patroni
// parses the parts as integers.
type Versions struct {
	Server string `json:"etcdserver"`
	// Cluster is empty until the first leader has set it.
	Cluster string `json:"etcdcluster"`
	Storage string `json:"storage,omitempty"`
}

// VersionHandler serves /version.
func VersionHandler(current func() Versions) http.Handler {
	return getOnly(func(w http.ResponseWriter, _ *http.Request) {
		versions := current()
		versions.Cluster = cmp.Or(versions.Cluster, "not_decided")
		writeJSON(w, http.StatusOK, "application/json", versions)
	})
}
