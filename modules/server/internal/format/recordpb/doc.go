// Package recordpb holds the protocol buffers that Rung writes to its log and
// its tables. Every field names the release that introduced it, in the "since"
// option. Run "make generate" after editing a .proto file.
package recordpb
