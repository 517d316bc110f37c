package admin

import (
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Releases returns every release that existed when this package was published.
// A cluster may run later ones.
func Releases() version.Catalogue { return release.All() }
