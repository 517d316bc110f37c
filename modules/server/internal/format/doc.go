// Package format is the layer that defines the bytes in the log and in the tables.
//
// A release that has shipped reads these bytes, so what is declared here is only
// ever added to. It does no I/O, and may import base and release.
package format
