package configentry

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
)

// maxHops is far more entries in a row than any mesh has. It bounds the work for each chain.
const maxHops = 50

// Chain is where the traffic for one name goes.
type Chain struct {
	Ends []End
	// Protocol is that of all its services.
	Protocol string
	// Refusal is set if Consul would not compile the chain, and Unsure if that cannot be told.
	Refusal *Refusal
	Unsure  bool
}

// End is a place where a chain stops.
type End struct {
	Target
	// Via lists the entries that sent the traffic there, in order.
	Via []*Routing
	// Filter selects the instances of its subset.
	Filter      string
	OnlyPassing bool
	// Failover is where the traffic goes while the target has no instance.
	Failover []End
	// Idle marks an end that takes no traffic, and Unmatched that of the requests which no route of a router matches.
	Idle, Unmatched bool
	// External marks a service that needs no instance.
	External bool
	// Unread is true if entries that were not read may send the traffic on.
	Unread bool
}

// Follow works out the discovery chain of a target, as a proxy in a datacenter gets it.
// A proxy that sets a protocol other than HTTP for the upstream goes past routers and splitters.
func (m *Mesh) Follow(datacenter string, start Target, protocol string) Chain {
	w := walk{Mesh: m, datacenter: datacenter, routes: protocol == "" || IsHTTP(protocol)}
	from := End{Target: start}
	if router := w.entry(Router, from); router != nil && w.routes {
		w.route(router, from)
	} else {
		w.split(from)
	}
	if w.needsHTTP != nil && !IsHTTP(w.Protocol) && !w.Unsure {
		w.refuse(End{Target: Target{ServiceKey: w.needsHTTP.Service()}, Via: []*Routing{w.needsHTTP}},
			"its protocol is %s, which cannot be routed or split", w.Protocol)
	}
	return w.Chain
}

// walk is a chain under way. An End stands for the traffic at each step.
type walk struct {
	*Mesh
	Chain
	datacenter string
	routes     bool
	// needsHTTP is the first router or splitter.
	needsHTTP *Routing
	// done holds the splitters that have been followed. One that was idle is followed again if traffic reaches it.
	done map[visit]bool
}

type visit struct {
	splitter *Routing
	idle     bool
}

// home names the service in the datacenter whose entries count.
func (w *walk) home(at End) catalog.ServiceKey {
	at.Datacenter = w.datacenter
	return at.ServiceKey
}

func (w *walk) entry(kind string, at End) *Routing {
	if at.Peer != "" {
		return nil
	}
	return w.Entry(kind, w.home(at))
}

// step sends the traffic on by one of an entry's references. What held of the place that it leaves stays behind.
func (w *walk) step(from End, entry *Routing, to Reference) End {
	return End{
		Target: w.Locate(from.Target, to), Via: append(slices.Clip(from.Via), entry), Idle: from.Idle || to.Idle,
		Unread: from.Unread || !w.Sees(w.home(from).Scope, ChainKinds...),
	}
}

func (w *walk) route(router *Routing, from End) {
	w.needsHTTP = router
	w.noteProtocol(from)
	for _, to := range router.References {
		w.split(w.step(from, router, to))
	}
	from.Idle = router.CatchesAll
	from.Unmatched = true
	w.split(from)
}

func (w *walk) split(from End) {
	splitter := w.entry(Splitter, from)
	switch {
	case splitter == nil || !w.routes || from.Subset != "" || len(from.Via) > maxHops:
		w.resolve(from)
		return
	case slices.Contains(from.Via, splitter):
		w.refuse(from, "its splits lead back to it")
		return
	case w.done[visit{splitter, from.Idle}]:
		return
	case w.done == nil:
		w.done = map[visit]bool{}
	}
	w.done[visit{splitter, from.Idle}] = true
	w.needsHTTP = cmp.Or(w.needsHTTP, splitter)
	for _, to := range splitter.References {
		next := w.step(from, splitter, to)
		if next.ServiceKey == from.ServiceKey {
			w.resolve(next)
		} else {
			w.split(next)
		}
	}
}

func (w *walk) resolve(from End) {
	end, resolver, ok := w.redirect(from)
	if !ok {
		return
	}
	if resolver != nil {
		targets, own := resolver.Failover[end.Subset]
		if !own {
			targets = resolver.Failover[Wildcard]
		}
		for _, to := range targets {
			next, _, ok := w.redirect(w.step(end, resolver, to))
			if ok && next.Target != end.Target {
				end.Failover = append(end.Failover, next)
			}
		}
	}
	w.Ends = append(w.Ends, end)
}

// redirect follows redirects and default subsets to their end, and gives the resolver there, if it has one.
func (w *walk) redirect(at End) (end End, resolver *Routing, ok bool) {
	var passed []Target
	for at.Peer == "" {
		if len(at.Via) > maxHops || !w.Sees(w.home(at).Scope, ChainKinds...) {
			at.Unread = true
			w.Unsure = true
		}
		w.noteProtocol(at)
		resolver = w.entry(Resolver, at)
		next := w.sendOn(at, resolver)
		if next.Target == at.Target || len(at.Via) > maxHops {
			ok = w.stop(&at, resolver)
			return at, resolver, ok
		}
		if slices.Contains(passed, at.Target) {
			w.refuse(at, "its redirect leads back to it")
			return at, nil, false
		}
		passed = append(passed, at.Target)
		next.Unmatched = at.Unmatched && next.ServiceKey == at.ServiceKey
		at = next
	}
	return at, nil, true
}

// sendOn gives where a resolver sends the traffic next, which may be where it is.
func (w *walk) sendOn(at End, resolver *Routing) End {
	if resolver == nil {
		return at
	}
	for _, redirect := range resolver.References {
		if next := w.step(at, resolver, redirect); next.Target != at.Target {
			return next
		}
	}
	if at.Subset == "" && resolver.DefaultSubset != "" {
		return w.step(at, resolver, Reference{Subset: resolver.DefaultSubset})
	}
	return at
}

// stop fills in what a service's own entries say of an end. It reports false if they lack its subset.
func (w *walk) stop(at *End, resolver *Routing) bool {
	defaults := w.entry(ServiceDefaults, *at)
	at.External = defaults != nil && defaults.External
	switch {
	case at.Subset == "":
	case resolver.defines(at.Subset):
		at.Filter = resolver.Filters[at.Subset]
		at.OnlyPassing = resolver.OnlyPassing[at.Subset]
	case !at.Unread:
		var defined []string
		if resolver != nil {
			defined = slices.Sorted(maps.Keys(resolver.Filters))
		}
		w.refuse(*at, "no resolver defines its subset %q%s", at.Subset, Suggest("subset", at.Subset, defined))
		return false
	}
	return true
}

func (w *walk) noteProtocol(at End) {
	protocol, known := w.DeclaredProtocol(w.home(at))
	protocol = cmp.Or(protocol, TCP)
	switch {
	case !known:
		w.Unsure = true
	case w.Protocol == "":
		w.Protocol = protocol
	case w.Protocol != protocol:
		w.refuse(at, "its protocol is %s, and that of the chain which leads to it is %s", protocol, w.Protocol)
	}
}

func (w *walk) refuse(at End, format string, args ...any) {
	if w.Refusal == nil {
		w.Refusal = &Refusal{Service: w.home(at), Via: at.Via, Why: fmt.Sprintf(format, args...)}
	}
}
