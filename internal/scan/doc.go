// Package scan reads Consul's catalog into a View, and keeps that current. Its requests go through the package transport.
//
// A full read finds the sites (discover.go), and then reads each one's nodes, instances, checks and config entries (read.go).
//
// Following rests on a blocking query on the list of services. That says only that something was written, and at
// which index (lists.go). These steps find the write:
//
//   - A search keeps the account of which writes are still unexplained (search.go).
//   - The likely places are read first, such as a service whose tags changed in the list (likely.go).
//   - A sweep goes over all nodes or all services. It hurries until the search is over, and then goes on slowly,
//     for writes that were merged with the one that was found (sweep.go).
//   - A visit is the look at one node or service that both of those make. It asks for the index first (visit.go).
//
// A service that keeps changing is hot, and gets a blocking query of its own (hot.go). One that is dear to read rests between reads (large.go).
// What no blocking query reports cheaply, such as checks and config entries, is polled (poll.go).
package scan
