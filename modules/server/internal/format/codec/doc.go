// Package codec encodes and decodes protocol buffers without reflection.
//
// "make generate" writes its code for the messages of the log and of the common
// calls, which tools/protogen lists. Any other message goes to the protobuf runtime.
// Released builds write with the runtime, and read commands with it, so the generated code writes the same
// bytes, accepts the same input and reads the same values. The one difference is
// that it neither keeps nor writes unknown fields.
//
// # Memory
//
// A decoded message does not refer to its input, except that an Envelope's Command
// aliases it. The bytes fields of one message share an allocation, so whoever keeps
// a put's key also keeps its value, but no byte of any other put. The messages of a
// list share an allocation too, so whoever keeps one of them keeps them all.
package codec
