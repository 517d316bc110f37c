package mvcc

const (
	// maxHeldBytes is the memory at which a Writer lets go of its changes.
	maxHeldBytes = 32 << 20
	// heldOverhead is what a change takes in a Writer besides its key and values.
	heldOverhead = 512
)

// Full reports whether the batch should take no further command. Watchers get the
// events of a command that starts before then, unless that one alone is as large.
func (w *Writer) Full() bool { return w.forgot || w.held >= maxHeldBytes/2 }

// remember keeps a change for the cache and for watchers.
func (w *Writer) remember(old, now *head) error {
	if w.forgot && !now.live() {
		// The deletion need not be kept: the batch holds it, and the new cache has no entry
		// for it to replace.
		delete(w.changed, string(now.key))
	} else {
		w.changed[string(now.key)] = now
	}
	if !w.forgot {
		event := Event{now: &now.item}
		if old.live() {
			event.before = &old.item
		}
		w.events = append(w.events, event)
	}
	if w.held += heldOverhead + 2*len(now.key) + len(now.value) + len(old.value); w.held < maxHeldBytes {
		return nil
	}
	return w.forget()
}

// forget drops the changes so far from memory, so that only the batch holds them. The
// shared cache would then never learn of them, so the Writer and the views after it get a
// new cache.
func (w *Writer) forget() error {
	if err := w.settleCounts(); err != nil {
		return err
	}
	clear(w.changed)
	w.cache, w.longKeys, w.events, w.uncounted = newCache(), nil, nil, nil
	w.held, w.forgot = 0, true
	return nil
}
