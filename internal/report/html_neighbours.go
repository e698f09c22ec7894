package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// neighbour is a service that another dials, or is dialled by.
type neighbour struct {
	Name, Link, Place, State string
	Tone                     style
}

// dialled names the far end of an upstream. Via is set where that is no service of this cluster.
type dialled struct {
	catalog.ServiceKey
	via string
}

func targetOf(proxy *catalog.Instance, u catalog.Upstream) dialled {
	d := dialled{ServiceKey: catalog.ServiceKey{Name: u.Name, Scope: catalog.Scope{
		Datacenter: cmp.Or(u.Datacenter, proxy.Datacenter), Partition: cmp.Or(u.Partition, proxy.Partition), Namespace: cmp.Or(u.Namespace, proxy.Namespace),
	}}}
	switch {
	case u.Peer != "":
		d.via = "in the peer " + u.Peer
	case u.Type != "" && u.Type != catalog.UpstreamService:
		d.via = "a prepared query"
	}
	return d
}

// neighboursOf goes by the upstreams of the proxies that are registered now.
func neighboursOf(name string, live *catalog.Snapshot, n namer) (dials, dialledBy excerpt[neighbour]) {
	out, in := map[dialled]bool{}, map[dialled]bool{}
	for _, instances := range live.Services {
		if instances[0].Proxy == nil {
			continue
		}
		for _, i := range instances {
			proxy := cmp.Or(i.Proxy, instances[0].Proxy)
			caller := dialled{ServiceKey: catalog.ServiceKey{Scope: i.Scope, Name: cmp.Or(proxy.DestinationService, i.Service)}}
			isOwn := strings.EqualFold(caller.Name, name) || strings.EqualFold(i.Service, name)
			for _, u := range proxy.Upstreams {
				if isOwn {
					out[targetOf(i, u)] = true
				}
				if strings.EqualFold(u.Name, name) && targetOf(i, u).via == "" {
					in[caller] = true
				}
			}
		}
	}
	return describeNeighbours(out, live, n), describeNeighbours(in, live, n)
}

func describeNeighbours(set map[dialled]bool, live *catalog.Snapshot, n namer) excerpt[neighbour] {
	first, others := head(slices.SortedFunc(maps.Keys(set), func(a, b dialled) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), a.Scope.Compare(b.Scope), strings.Compare(a.via, b.via))
	}), servedRows)
	list := excerpt[neighbour]{Others: others}
	for _, d := range first {
		item := neighbour{Name: d.Name, Link: oneBelow.service(d.Name), Place: n.place(d.Scope)}
		switch instances := live.Services[d.ServiceKey]; {
		case d.via != "":
			item.Link, item.State = "", d.via
		case len(instances) > 0:
			item.State, item.Tone = healthOf(live, instances)
		case live.Coverage.Read(d.Scope) && live.Coverage.SeesAll(d.Scope):
			item.State, item.Tone = "no instance", doubt
		default:
			item.Link, item.State = "", "not in this audit's view"
		}
		list.Items = append(list.Items, item)
	}
	return list
}

// wantedAndServed reads "2 served of 3 wanted by its scheduler".
func wantedAndServed(name string, wanted []finding.Wanted, c *catalog.Snapshot) string {
	served := 0
	for _, instances := range c.Services {
		for _, i := range instances {
			if health := c.Health(i); health == catalog.Passing || health == catalog.Warning {
				served++
			}
		}
	}
	count, source, bound := 0, "", ""
	for _, w := range wanted {
		if !strings.EqualFold(w.Name, name) {
			continue
		}
		count += w.Count
		source = "its spec"
		if w.ByScheduler {
			source = "its scheduler"
		}
		if w.OrMore {
			bound = "at least "
		}
	}
	if source == "" {
		return phrase.Number(served) + " served; no spec or scheduler states a number"
	}
	return phrase.Number(served) + " served of " + bound + phrase.Number(count) + " wanted by " + source
}
