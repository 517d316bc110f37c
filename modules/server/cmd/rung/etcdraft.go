//go:build etcdraft || !hashiraft

package main

import etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"

func init() { engines.Consensus = append(engines.Consensus, etcdraft.Driver{}) }
