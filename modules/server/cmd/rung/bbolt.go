//go:build bbolt || !pebble

package main

import bbolt "github.com/rungkv/rung/modules/backend-bbolt"

func init() { engines.Backends = append(engines.Backends, bbolt.Driver{}) }
