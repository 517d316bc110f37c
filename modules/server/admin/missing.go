package admin

import "context"

// Missing implements [Service].
func (c *Client) Missing(ctx context.Context, from MissingPosition) (*MissingPage, error) {
	return call[MissingPage](ctx, c, "Missing", from)
}

// MissingPosition is where a page begins. The zero value asks for the first.
type MissingPosition struct {
	Revision int64 `json:"revision,omitempty"`
	// Skip is the number of that revision's changes which earlier pages had.
	Skip int `json:"skip,omitempty"`
}

// MissingPage holds changes in the order in which they were made.
type MissingPage struct {
	Changes []MissingChange `json:"changes"`
	// Next is nil on the last page.
	Next *MissingPosition `json:"next,omitempty"`
	// Notes come with the first page, and say what the changes cover.
	Notes []string `json:"notes,omitempty"`
}

// MissingChange is a put or a deletion that this cluster has acknowledged.
type MissingChange struct {
	Revision int64  `json:"revision"`
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	Lease    int64  `json:"lease,omitempty"`
	Deleted  bool   `json:"deleted,omitempty"`
}
