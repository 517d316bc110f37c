package timeline

import "context"

// Latest returns the timeline whose end a restore takes if it is told nothing, or why it takes none.
// It needs no key.
func Latest(all []Timeline) (Timeline, error) { return choose(all, Target{}) }

// SnapshotHeaders returns those that can be read, the oldest first. It needs no key, and adds to t
// the damage that it finds. It fails only if the store does.
func (b Backup) SnapshotHeaders(ctx context.Context, t *Timeline) (headers []Header, err error) {
	for _, s := range t.Snapshots {
		h, err := t.firstReadable(ctx, b, []listed{{name: t.Number.snapshot(s)}})
		if err != nil {
			return nil, err
		}
		if !h.IsZero() {
			headers = append(headers, h)
		}
	}
	return headers, nil
}
