// Package storage is how the server uses a backend, whichever engine it is: it
// runs functions in views and batches, and stops the member when a read fails.
package storage
