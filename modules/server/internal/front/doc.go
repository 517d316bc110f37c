// Package front is the layer that clients reach: the client port, etcd's gRPC
// services, the JSON gateway, health and the admin service.
//
// It validates a request, identifies its caller, and settles whatever depends on a
// flag, a clock or chance, before the request becomes a command. It reads state
// directly, and changes it only through the proposer. It may import every layer
// but member, offline and config.
package front
