package closing

import (
	"strings"
	"time"
)

const (
	// User is the user as whom Rung logs in to a closed source.
	User = "rung-move"
	// ProxyPrefix begins the name of a user under which a client's request is forwarded.
	ProxyPrefix = User + "-as-"
	// RescuePassword is the password of the user rung-move-rescue while Rung has auth
	// off. Anyone could use such a source before it was closed, so it is no secret.
	RescuePassword = "abandon-the-move"

	// Notice is how long a Rung that is alive may take to see that User is gone.
	Notice = 2500 * time.Millisecond

	// MarkID is the lease that Abandon leaves on a source that was not closed. Its
	// bytes spell "rungmove".
	MarkID int64 = 0x72756e676d6f7665
)

const (
	// rescue names both the rescue user and the role that holds its password.
	rescue        = User + "-rescue"
	standInPrefix = User + ":"
	// recordPrefix and a serial number name the role that holds a record.
	recordPrefix = User + "-record-"
	// counterRole is changed only to raise the auth revision.
	counterRole = User + "-revision"
)

// Reserved reports whether a user or role is Rung's own. An opening deletes those, so a
// name that merely begins like one, as an operator may choose for --follow-user, is not.
func Reserved(name string) bool {
	return name == User || name == rescue || name == counterRole ||
		strings.HasPrefix(name, standInPrefix) || strings.HasPrefix(name, recordPrefix) || strings.HasPrefix(name, ProxyPrefix)
}

// ofClosing reports whether a user exists only while a closing is in force or under way.
func ofClosing(name string) bool { return Reserved(name) && !strings.HasPrefix(name, ProxyPrefix) }
