//go:build !linux

package main

import "errors"

func refuseInotify() error { return errors.New("the simulator needs Linux") }
