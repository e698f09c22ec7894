package catalog

import (
	"time"
)

// Members is the LAN member list of one agent.
type Members struct {
	Site Scope
	List []Member
}

// Member is a node as gossip knows it.
type Member struct {
	Name, ID string
	// Alive is false once it has left or failed.
	Alive bool
	// Outsider marks a live server that is not among the leader's Raft peers.
	Outsider bool
}

// AgentState is what an agent itself holds, which it is meant to keep the catalog in line with.
type AgentState struct {
	// Address is where the agent was asked. Node is empty if it never answered.
	Address string
	Node    NodeKey
	// Unavailable says why the rest could not be read.
	Unavailable string
	// Services are those of the default namespace, by ID.
	Services map[string]AgentService
	// RemovedAt holds when each service that has gone lately was first missed.
	RemovedAt map[string]time.Time
	// FirstRead is when the unbroken line of reads began.
	FirstRead time.Time
}

// AgentStates are those of the agent in use, and then of the others that are asked.
type AgentStates []AgentState

// Next gives the state after another read, with the time of each removal. It forgets those after a while.
func (s AgentState) Next(node NodeKey, services map[string]AgentService, now time.Time, memory time.Duration) AgentState {
	if s.Node != node || s.FirstRead.IsZero() {
		s = AgentState{Address: s.Address, FirstRead: now}
	}
	next := AgentState{Address: s.Address, Node: node, FirstRead: s.FirstRead, Services: services, RemovedAt: map[string]time.Time{}}
	for id, at := range s.RemovedAt {
		if now.Sub(at) < memory {
			next.RemovedAt[id] = at
		}
	}
	for id := range s.Services {
		next.RemovedAt[id] = now
	}
	for id := range services {
		delete(next.RemovedAt, id)
	}
	return next
}

// AgentService is a service as its agent holds it.
type AgentService struct {
	Name        string
	Tags        []string
	Port        int
	TagOverride bool
	// Health is the worst of its own checks.
	Health Health
}

// CheckWrites is what sampling the writes to checks has shown. Sampled is false until there is a first sample.
type CheckWrites struct {
	Noisy   []NoisyCheck
	Sampled bool
}

// NoisyCheck is a check that keeps being written while its status stays the same.
type NoisyCheck struct {
	// Service has no name, and InstanceID is empty, for a node's check.
	Service          ServiceKey
	Node, InstanceID string
	Name             string
	// Writes were seen Within some time.
	Writes int
	Within time.Duration
}
