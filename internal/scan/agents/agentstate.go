package agents

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/go-faster/jx"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

const (
	// refusedRest is the time before a refused request is made again. The agent logs each refusal.
	refusedRest = 15 * time.Minute
	// removalMemory is how long it is remembered that an agent dropped a service. It outlasts the time between two full syncs.
	removalMemory = 20 * time.Minute
	// maxRenames may be an agent that was replaced. More show a load balancer.
	maxRenames = 1
)

var (
	errSeveralAgents = errors.New("several agents answer at this address; list their own addresses under consul.agents")
	errNameless      = errors.New("the token lacks agent:read, and the agent has no check that gives its name")
	errUnsettled     = errors.New("its services changed while they were read, or several agents answer at this address")
)

// StateReader reads what agents hold themselves. It is used by one goroutine at a time.
type StateReader struct {
	agents []*agentState
	last   *catalog.AgentStates
}

// agentState is what is known of one agent.
type agentState struct {
	agent
	catalog.AgentState
	datacenter string
	renames    int
	refusedAt  time.Time
}

// NewStateReader makes no request.
func (agents Agents) NewStateReader() *StateReader {
	r := &StateReader{}
	for _, a := range agents {
		r.agents = append(r.agents, &agentState{agent: a, AgentState: catalog.AgentState{Address: a.label()}})
	}
	return r
}

// Len counts the agents.
func (r *StateReader) Len() int { return len(r.agents) }

// Read asks every agent. One that fails is in the list, with the reason. If nothing has changed, it gives the same list.
func (r *StateReader) Read(ctx context.Context) (*catalog.AgentStates, error) {
	var reads errgroup.Group
	reads.SetLimit(transport.MaxConnections)
	for _, a := range r.agents {
		reads.Go(func() error {
			a.refresh(ctx)
			return ctx.Err()
		})
	}
	err := reads.Wait()
	var states catalog.AgentStates
	for _, a := range r.agents {
		states = append(states, a.AgentState)
	}
	if !reflect.DeepEqual(&states, r.last) {
		r.last = &states
	}
	return r.last, err
}

type localService struct {
	Service, Namespace, Partition string
	Tags                          []string
	Port                          int
	EnableTagOverride             bool
}

type localCheck struct {
	Node, ServiceID, Partition string
	Status                     catalog.Health
}

func into[T any](value *T) func(*jx.Decoder) error {
	return func(d *jx.Decoder) error {
		text, err := d.Raw()
		if err != nil {
			return err
		}
		return json.Unmarshal(text, value)
	}
}

func (a *agentState) refresh(ctx context.Context) {
	err := a.read(ctx)
	if errors.Is(err, errUnsettled) {
		err = a.read(ctx)
	}
	if err != nil {
		a.AgentState = catalog.AgentState{Address: a.label(), Node: a.Node, Unavailable: err.Error()}
	}
}

func (a *agentState) read(ctx context.Context) error {
	if a.renames > maxRenames {
		return errSeveralAgents
	}
	if a.err != nil {
		return a.err
	}
	var services map[string]localService
	var checks map[string]localCheck
	if err := a.AskAgent(ctx, "agent/services", into(&services)); err != nil {
		return err
	}
	if err := a.AskAgent(ctx, "agent/checks", into(&checks)); err != nil {
		return err
	}
	held, err := withHealth(services, checks)
	if err != nil {
		return err
	}
	node, err := a.identify(ctx, held, checks)
	if err != nil {
		return err
	}
	if a.Node.Name != "" && a.Node != node {
		a.renames++
	}
	if a.renames > maxRenames {
		return errSeveralAgents
	}
	a.AgentState = a.Next(node, held, time.Now(), removalMemory)
	return nil
}

func withHealth(services map[string]localService, checks map[string]localCheck) (map[string]catalog.AgentService, error) {
	own := map[string][]catalog.Check{}
	for id, c := range checks {
		if _, listed := services[c.ServiceID]; !listed && c.ServiceID != "" {
			return nil, errUnsettled
		}
		own[c.ServiceID] = append(own[c.ServiceID], catalog.Check{ID: id, Status: c.Status})
	}
	held := make(map[string]catalog.AgentService, len(services))
	for id, s := range services {
		if cmp.Or(s.Namespace, catalog.Default) != catalog.Default {
			return nil, errors.New("the token is of another namespace than the default")
		}
		health := (&catalog.Instance{Checks: own[id]}).Health()
		held[id] = catalog.AgentService{Name: s.Service, Tags: s.Tags, Port: s.Port, TagOverride: s.EnableTagOverride, Health: health}
	}
	return held, nil
}

// identify takes the agent's name from a check if it can, which needs no right beyond those for the catalog.
func (a *agentState) identify(ctx context.Context, held map[string]catalog.AgentService, checks map[string]localCheck) (catalog.NodeKey, error) {
	for _, c := range checks {
		err := a.learnDatacenter(ctx)
		return catalog.NodeKey{Datacenter: a.datacenter, Partition: cmp.Or(c.Partition, catalog.Default), Name: c.Node}, err
	}
	if a.Services != nil && slices.Equal(slices.Sorted(maps.Keys(a.Services)), slices.Sorted(maps.Keys(held))) {
		return a.Node, nil
	}
	var self agentSelf
	if time.Since(a.refusedAt) > refusedRest {
		err := a.AskAgent(ctx, "agent/self", into(&self))
		if transport.StatusOf(err) != http.StatusForbidden {
			return self.node(), err
		}
		a.refusedAt = time.Now()
	}
	// An agent that has lost its last check is still the one that it was.
	if a.Node.Name != "" {
		return a.Node, nil
	}
	return catalog.NodeKey{}, errNameless
}

func (a *agentState) learnDatacenter(ctx context.Context) error {
	if a.datacenter != "" {
		return nil
	}
	var byDistance []string
	err := a.AskAgent(ctx, "catalog/datacenters", into(&byDistance))
	if len(byDistance) > 0 {
		a.datacenter = byDistance[0]
	}
	return err
}
