// Package agents asks Consul agents about themselves: their members, the services that they hold, and their metrics.
package agents

import (
	"cmp"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// Agents are those that are asked about themselves: the one in use, and others that take the same token and TLS settings.
type Agents []agent

// agent has no client if its address could not be understood.
type agent struct {
	*transport.Client
	err error
}

// List gives the client's own agent first.
func List(c *transport.Client, others []string) Agents {
	list := Agents{{Client: c}}
	for _, address := range others {
		if other, err := c.To(address); err != nil || other.Address() != c.Address() {
			list = append(list, agent{other, err})
		}
	}
	return list
}

// label does not repeat an address that was not understood, as it may hold a password.
func (a agent) label() string {
	if a.err != nil {
		return "consul.agents"
	}
	return a.Address()
}

// agentSelf is the part of /v1/agent/self that says who the agent is.
type agentSelf struct {
	Config struct{ Datacenter, Partition, NodeName string }
}

func (s agentSelf) node() catalog.NodeKey {
	return catalog.NodeKey{Datacenter: s.Config.Datacenter, Partition: cmp.Or(s.Config.Partition, catalog.Default), Name: s.Config.NodeName}
}
