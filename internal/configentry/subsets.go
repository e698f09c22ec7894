package configentry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/tree"
)

// SubsetTarget is a place where an entry sends traffic to a subset of a service in its own partition.
type SubsetTarget struct {
	// Field is the place, such as "Routes[0].Destination".
	Field string
	// Namespace is empty for the entry's own.
	Namespace, Service, Subset string
}

// SubsetTargets lists where a router, splitter or resolver names a subset.
func SubsetTargets(e *catalog.Entry) []SubsetTarget {
	if !slices.Contains([]string{"service-router", "service-splitter", "service-resolver"}, e.Kind) {
		return nil
	}
	return subsetTargets(e, bodyOf(e))
}

func subsetTargets(e *catalog.Entry, body *tree.Node) []SubsetTarget {
	var targets []SubsetTarget
	add := func(field string, to *tree.Node) {
		if subset := to.Get("ServiceSubset").String(); subset != "" && countKeys(to, "Peer", "Partition", "SamenessGroup") == 0 {
			service := strings.ToLower(cmp.Or(to.Get("Service").String(), e.Name))
			targets = append(targets, SubsetTarget{field, to.Get("Namespace").String(), service, subset})
		}
	}
	for at, route := range body.Get("Routes").Children() {
		add(fmt.Sprintf("Routes[%d].Destination", at), route.Get("Destination"))
	}
	for at, split := range body.Get("Splits").Children() {
		add(fmt.Sprintf("Splits[%d]", at), split)
	}
	add("Redirect", body.Get("Redirect"))
	for _, failover := range body.Get("Failover").Children() {
		add("Failover."+failover.Key, failover)
		for at, target := range failover.Get("Targets").Children() {
			add(fmt.Sprintf("Failover.%s.Targets[%d]", failover.Key, at), target)
		}
	}
	return targets
}

// Subsets are those that a resolver accepts.
type Subsets struct {
	defined   map[string]bool
	redirects bool
}

// SubsetsOf reads a resolver.
func SubsetsOf(resolver *catalog.Entry) Subsets {
	body := bodyOf(resolver)
	return Subsets{definedSubsets(body), body.Get("Redirect") != nil}
}

// Has is also true of any name where the resolver redirects, since another then answers.
func (s Subsets) Has(name string) bool { return s.redirects || s.defined[name] }

func definedSubsets(resolver *tree.Node) map[string]bool {
	defined := map[string]bool{}
	for _, subset := range resolver.Get("Subsets").Children() {
		defined[subset.Key] = true
	}
	return defined
}
