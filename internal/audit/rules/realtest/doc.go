// Package realtest tests the rules on real Consul and Nomad agents. That takes minutes, so it is apart from the pure tests.
package realtest
