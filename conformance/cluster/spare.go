package cluster

// SpareAddress reserves one more address on loopback until Close, as for a
// metrics port.
func (c *Cluster) SpareAddress() (string, error) {
	p, err := reservePort()
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ports = append(c.ports, p)
	return p.address(), nil
}
