//go:build pebble || !bbolt

package main

import pebble "github.com/rungkv/rung/modules/backend-pebble"

func init() { engines.Backends = append(engines.Backends, pebble.Driver{}) }
