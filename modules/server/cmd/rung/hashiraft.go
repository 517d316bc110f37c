//go:build hashiraft || !etcdraft

package main

import hashiraft "github.com/rungkv/rung/modules/consensus-hashiraft"

func init() { engines.Consensus = append(engines.Consensus, hashiraft.Driver{}) }
