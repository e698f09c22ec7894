package match

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// Binding is an expectation of type W, and the live things of type L that it names.
type Binding[W, L comparable] struct {
	Want W
	// Sites are those in which it may live. With none, it is outside the scan.
	Sites   []*catalog.Site
	Matches []L
	// WrongNamespace is true if the matches are in another namespace or partition than it asks for.
	WrongNamespace bool
	// Unseen are the sites in which what it names may be out of sight.
	Unseen []*catalog.Site
	// Scope is where a finding about it as a whole belongs. Parts that could be several stay empty.
	Scope catalog.Scope
}

// binder is what services, config entries and nodes each do in their own way when they are bound.
type binder[W, L comparable] interface {
	wantedScope(W) catalog.Scope
	liveScope(L) catalog.Scope
	// named gives the live things with the expectation's name, wherever they are.
	named(W) []L
	// choose keeps the best of several matches.
	choose(W, []L) []L
	// namespace is that of the binding's scope. The site is the first in which it may live.
	namespace(W, *catalog.Site) string
	// sees reports whether all that the binding names in the site is in the snapshot.
	sees(*Binding[W, L], *catalog.Site) bool
	// mayBeMisplaced reports whether a namesake in another namespace or partition, which has those owners, can be it.
	mayBeMisplaced(want W, namesake L, owners []W) bool
}

// bind ties each expectation to what it names. What is not where it should be is then looked for elsewhere.
// It also gives the owners of each live thing.
func bind[W, L comparable](coverage catalog.Coverage, wanted []W, kind binder[W, L]) ([]*Binding[W, L], map[L][]W) {
	bindings := make([]*Binding[W, L], len(wanted))
	owners := map[L][]W{}
	match := func(b *Binding[W, L], accepts func(L) bool) {
		for _, live := range kind.named(b.Want) {
			if accepts(live) {
				b.Matches = append(b.Matches, live)
			}
		}
		b.Matches = kind.choose(b.Want, b.Matches)
		for _, live := range b.Matches {
			owners[live] = append(owners[live], b.Want)
		}
	}
	for at, want := range wanted {
		scope := kind.wantedScope(want)
		b := &Binding[W, L]{Want: want, Sites: coverage.SitesFor(scope)}
		bindings[at] = b
		match(b, func(live L) bool { return scope.Admits(kind.liveScope(live)) })
		if len(b.Sites) == 0 {
			continue
		}
		b.Scope = commonSite(b.Sites)
		b.Scope.Namespace = kind.namespace(want, b.Sites[0])
		for _, site := range b.Sites {
			if !kind.sees(b, site) {
				b.Unseen = append(b.Unseen, site)
			}
		}
	}
	for _, b := range bindings {
		scope := kind.wantedScope(b.Want)
		namesAPlace := scope.Namespace != "" || scope.Partition != ""
		if len(b.Matches) > 0 || len(b.Sites) == 0 || !namesAPlace {
			continue
		}
		match(b, func(live L) bool {
			here := kind.liveScope(live)
			if scope.Datacenter != "" && scope.Datacenter != here.Datacenter {
				return false
			}
			// Community Edition puts everything in its one namespace, whatever was asked for.
			if !coverage.Site(here).Enterprise {
				return true
			}
			return len(b.Unseen) == 0 && kind.mayBeMisplaced(b.Want, live, owners[live])
		})
		b.WrongNamespace = len(b.Matches) > 0
	}
	return bindings, owners
}

// commonSite gives the datacenter and partition that the sites share.
func commonSite(sites []*catalog.Site) catalog.Scope {
	scope := sites[0].Scope()
	if slices.ContainsFunc(sites, func(site *catalog.Site) bool { return site.Datacenter != scope.Datacenter }) {
		scope.Datacenter = ""
	}
	if slices.ContainsFunc(sites, func(site *catalog.Site) bool { return site.Partition != scope.Partition }) {
		scope.Partition = ""
	}
	return scope
}
