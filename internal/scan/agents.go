package scan

import (
	"cmp"
	"context"
	"time"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
)

// agentTimeout is short, as an agent answers from its own memory and a scan waits for it.
const agentTimeout = 2 * time.Second

// Agents are those that are asked about themselves: the one in use, and others that take the same token and TLS settings.
type Agents []agent

// agent has no client if its address could not be understood.
type agent struct {
	*Client
	err error
}

// Agents gives the client's own agent first.
func (c *Client) Agents(others []string) Agents {
	agents := Agents{{Client: c}}
	for _, address := range others {
		config := c.config
		config.Address = address
		if other, err := New(config); err != nil || other.address != c.address {
			agents = append(agents, agent{other, err})
		}
	}
	return agents
}

// label does not repeat an address that was not understood, as it may hold a password.
func (a agent) label() string {
	if a.err != nil {
		return "consul.agents"
	}
	return a.address
}

// askAgent makes one try. What an agent says of itself is extra evidence, which is not worth a wait.
func (c *Client) askAgent(ctx context.Context, path string, decode func(*jx.Decoder) error) error {
	token := c.token.get()
	err := c.send(ctx, request{}, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, agentTimeout)
		defer cancel()
		response, err := c.open(ctx, c.baseURL+"/v1/"+path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return buffered(decode)(response.Body)
	})
	if err != nil {
		return explain(err, token)
	}
	return nil
}

// agentSelf is the part of /v1/agent/self that says who the agent is.
type agentSelf struct {
	Config struct{ Datacenter, Partition, NodeName string }
}

func (s agentSelf) node() catalog.NodeKey {
	return catalog.NodeKey{Datacenter: s.Config.Datacenter, Partition: cmp.Or(s.Config.Partition, catalog.Default), Name: s.Config.NodeName}
}
