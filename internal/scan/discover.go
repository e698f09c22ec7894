package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

const (
	// contactTimeout bounds the time in which the auditor says that no Consul is there.
	contactTimeout = 7 * time.Second
	// contactPause lies between two requests in that time.
	contactPause = 800 * time.Millisecond
	all          = "*"
)

// Scope is what to read. "*" is all. By default it is the agent's datacenter and partition, and every namespace.
type Scope struct{ Datacenters, Partitions, Namespaces []string }

// discover turns a scope into sites. It also names the datacenters that are left out.
// It fails only if the agent itself cannot be reached.
func (c *Client) discover(ctx context.Context, scope Scope) (sites []*site, unasked []string, err error) {
	known, err := c.listDatacenters(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot reach Consul at %s: %w", c.Address(), err)
	}
	own := known[0] // The list is by distance.
	datacenters := distinct(scope.Datacenters, own)
	if slices.Contains(datacenters, all) {
		datacenters = distinct(known, "")
	}
	partitions := distinct(scope.Partitions, c.Partition)
	namespaces := distinct(scope.Namespaces, c.Namespace)
	if slices.Contains(namespaces, all) {
		namespaces = nil
	}
	for _, datacenter := range datacenters {
		sites = append(sites, c.sitesOf(ctx, datacenter, partitions, namespaces)...)
	}
	for _, z := range sites {
		z.remote = z.scope.Datacenter != own
	}
	return sites, slices.DeleteFunc(distinct(known, ""), func(name string) bool { return slices.Contains(datacenters, name) }), nil
}

func (c *Client) listDatacenters(ctx context.Context) ([]string, error) {
	list := transport.Raw[[]string](c.Client, "/v1/catalog/datacenters")
	ask := func(ctx context.Context) ([]string, error) {
		return transport.Ask(ctx, c.Client, api.QueryOptions{}, list)
	}
	known, err := makeContact(ctx, ask)
	if transport.IsRateLimited(err) {
		known, err = ask(ctx) // Consul is there, so it is worth a longer wait.
	}
	if err == nil && len(known) == 0 {
		err = errors.New("it knows no datacenter")
	}
	return known, err
}

// makeContact asks again beside the requests that hang, and gives the first outcome.
// Behind a load balancer one server may be frozen, and there is no time to wait for it first.
func makeContact(ctx context.Context, ask func(context.Context) ([]string, error)) ([]string, error) {
	type outcome struct {
		known []string
		err   error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	first := make(chan outcome, 1)
	again := time.NewTicker(contactPause)
	defer again.Stop()
	for {
		asking.Go(func() {
			known, err := ask(ctx)
			select {
			case first <- outcome{known, err}:
			default:
			}
		})
		select {
		case o := <-first:
			return o.known, o.err
		case <-again.C:
		}
	}
}

// distinct sorts the names and drops repeats. With none, it gives the fallback, if there is one.
func distinct(names []string, fallback string) []string {
	if len(names) == 0 && fallback != "" {
		return []string{fallback}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (c *Client) sitesOf(ctx context.Context, datacenter string, partitions, namespaces []string) []*site {
	if slices.Contains(partitions, all) {
		found, err := transport.Ask(ctx, c.Client, api.QueryOptions{Datacenter: datacenter}, transport.Raw[[]api.Partition](c.Client, "/v1/partitions"))
		if err != nil && !lacksFeature(err) {
			z := c.newSite(datacenter, catalog.Default, namespaces)
			z.undiscovered = fmt.Errorf("list partitions: %w", err)
			return []*site{z}
		}
		partitions = nil
		for _, p := range found {
			if p.DeletedAt == nil {
				partitions = append(partitions, p.Name)
			}
		}
	}
	if len(partitions) == 0 {
		partitions = []string{""}
	}
	var sites []*site
	for _, partition := range partitions {
		sites = append(sites, c.newSite(datacenter, partition, namespaces))
	}
	return sites
}

func lacksFeature(err error) bool {
	return transport.StatusOf(err) == http.StatusNotFound || transport.Says(err, transport.Unlicensed)
}

// readEdition finds out the site's edition, its partition's name and its namespaces.
func (z *site) readEdition(ctx context.Context) error {
	if z.undiscovered != nil {
		return z.undiscovered
	}
	names, partition, err := z.readNamespaces(ctx, transport.ConsistentRead)
	z.community = transport.StatusOf(err) == http.StatusNotFound
	if lacksFeature(err) {
		z.learn(false, z.scope.Partition, []string{catalog.Default})
		for _, name := range append([]string{z.scope.Partition}, z.asked...) {
			if name != catalog.Default {
				return fmt.Errorf("%q was asked for, but this Consul has no namespaces or partitions", name)
			}
		}
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range z.asked {
		if !slices.Contains(names, name) {
			return fmt.Errorf("namespace %q does not exist, or ACLs hide it", name)
		}
	}
	z.learn(true, partition, names)
	return nil
}

func (z *site) learn(enterprise bool, partition string, namespaces []string) {
	// Blocking queries read these two without z.reading. They change only before a site is first followed.
	if z.enterprise != enterprise || z.scope.Partition != partition {
		z.enterprise = enterprise
		z.scope.Partition = partition
	}
	z.namespaces = namespaces
}

func (z *site) readNamespaces(ctx context.Context, mode transport.Consistency) (names []string, partition string, err error) {
	options := api.QueryOptions{
		Datacenter: z.scope.Datacenter, Partition: z.partition,
		AllowStale: mode == transport.StaleRead, RequireConsistent: mode == transport.ConsistentRead,
	}
	found, err := transport.Ask(ctx, z.client.Client, options, z.client.Typed.Namespaces().List)
	partition = z.scope.Partition
	for _, namespace := range found {
		partition = cmp.Or(z.partition, namespace.Partition, partition)
		isAsked := len(z.asked) == 0 || slices.Contains(z.asked, namespace.Name)
		if namespace.DeletedAt == nil && isAsked {
			names = append(names, namespace.Name)
		}
	}
	return distinct(names, catalog.Default), partition, describe("list namespaces", err)
}
