package mvcc

// ValueSize returns the length of a key's value without reading it, or zero if
// there is no such key.
func (s *Store) ValueSize(key []byte) (int, error) {
	v, err := s.acquire()
	if err != nil {
		return 0, err
	}
	defer v.release()
	it, err := v.get(key, v.Revision, false)
	return it.size, err
}
