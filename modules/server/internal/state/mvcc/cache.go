package mvcc

import "sync"

const (
	cacheBytes         = 32 << 20
	maxCachedEntry     = 256 << 10
	cacheEntryOverhead = 256
)

// cache holds the heads, with values, of recently used keys.
//
// A batch's changes enter the cache before its view is published, so a cached
// head is never older than any view. It is the head in a given view exactly if
// its revision is not above that view's.
//
// Entries are added to the young half. When that is full it becomes the old
// half, whose entries are dropped unless they have been used since.
type cache struct {
	mu         sync.Mutex
	young, old map[string]*head
	youngBytes int
	// generation counts the calls of update.
	generation uint64

	stems stemCache
}

func newCache() *cache { return &cache{young: map[string]*head{}} }

func cacheCost(h *head) int { return 2*len(h.key) + h.size + cacheEntryOverhead }

func (c *cache) get(key []byte) *head {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.young[string(key)]; h != nil {
		return h
	}
	h := c.old[string(key)]
	if h != nil {
		c.put(string(key), h)
	}
	return h
}

// lendValues gives each item its value if that is cached. It does not count as
// a use, so that a long list displaces nothing.
func (c *cache) lendValues(items []item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range items {
		it := &items[i]
		h := c.young[string(it.key)]
		if h == nil {
			h = c.old[string(it.key)]
		}
		if h != nil && h.at == it.at {
			it.value = h.value
		}
	}
}

// offer adds a head that was read from a view of the given generation, unless
// a later batch may have replaced it.
func (c *cache) offer(h *head, generation uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if generation == c.generation {
		c.put(string(h.key), h)
	}
}

// update takes in a batch's changes and returns the new generation. Of the keys
// that one transaction creates it takes at most the first, so that a bulk load
// displaces little.
func (c *cache) update(changed map[string]*head) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, h := range changed {
		if h.depth > 1 || h.stored() && h.at.sub == 0 {
			c.put(key, h)
		} else {
			c.remove(key)
		}
	}
	c.generation++
	return c.generation
}

func (c *cache) put(key string, h *head) {
	cost := cacheCost(h)
	if cost > maxCachedEntry {
		c.remove(key)
		return
	}
	if replaced := c.young[key]; replaced != nil {
		c.youngBytes -= cacheCost(replaced)
	} else {
		delete(c.old, key)
	}
	c.young[key] = h
	if c.youngBytes += cost; c.youngBytes > cacheBytes/2 {
		c.young, c.old, c.youngBytes = make(map[string]*head, len(c.young)), c.young, 0
	}
}

func (c *cache) remove(key string) {
	if h := c.young[key]; h != nil {
		c.youngBytes -= cacheCost(h)
		delete(c.young, key)
	}
	delete(c.old, key)
}
