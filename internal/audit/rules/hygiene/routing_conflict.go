package hygiene

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/group"
	"consul-auditor/internal/phrase"
)

// RoutingConflict is the rule routing-conflict.
var RoutingConflict = &audit.Rule{
	ID: "routing-conflict", Severity: finding.Warning,
	Waits:   "30m in a rollout",
	Summary: "A sidecar inherited Traefik or Fabio routing tags, or one Traefik router has two definitions",
	Explanation: `A sidecar with no tags of its own inherits its service's. Traefik and Fabio then send plain traffic to the proxy's mutual TLS port, and those requests fail. The rule stays silent where the tags hold traefik.enable=false or traefik.consulcatalog.connect=true; waive it if Traefik runs with connectByDefault. Give the sidecar a tag of its own: an empty list still inherits.

Traefik drops a router that is defined in two different ways. The rule compares the routers of the instances that are in service, within one namespace. Two definitions within one service are what a deploy looks like, so they are pending while the service is changing, and then info, until they have lasted 30 minutes. Give each router a name of its own.

Only the default tag prefixes, traefik. and urlprefix-, are known.`,
	Check: findRoutingConflicts, ValueLabels: [2]string{"one", "another"},
}

// deployPause is how long a rolling deploy may go without a change.
const deployPause = 10 * time.Minute

// routing is what a list of tags asks of Traefik and Fabio.
type routing struct {
	// exposing holds the tags that make a load balancer send plain traffic to the instance.
	exposing []string
	// routers holds each Traefik router's tags, sorted and with keys in lower case, under "PROTOCOL.routers.NAME".
	routers map[string][]string
}

const (
	traefikPrefix = "traefik."
	fabioPrefix   = "urlprefix-"
)

// routedAlike reports whether two instances have the same routing tags in the same places.
func routedAlike(a, b *catalog.Instance) bool {
	routes := func(tag string) bool {
		return strings.HasPrefix(tag, traefikPrefix) || strings.HasPrefix(tag, fabioPrefix)
	}
	alike := func(x, y string) bool {
		if x == y {
			return true
		}
		return !routes(x) && !routes(y)
	}
	if a.Kind != b.Kind {
		return false
	}
	return audit.SameTags(a, b) || slices.EqualFunc(a.Tags, b.Tags, alike)
}

func routingOf(tags []string) routing {
	var r routing
	var traefik []string
	var disabled, overMesh bool
	for _, tag := range tags {
		if strings.HasPrefix(tag, fabioPrefix) {
			r.exposing = append(r.exposing, tag)
		}
		if !strings.HasPrefix(tag, traefikPrefix) {
			continue
		}
		key, value, _ := strings.Cut(tag[len(traefikPrefix):], "=")
		key = strings.ToLower(key)
		switch parts := strings.SplitN(key, ".", 4); {
		case key == "enable":
			disabled = !strings.EqualFold(value, "true")
			traefik = append(traefik, tag)
		case key == "consulcatalog.connect":
			overMesh = strings.EqualFold(value, "true")
		case len(parts) == 4 && parts[1] == "routers":
			if r.routers == nil {
				r.routers = map[string][]string{}
			}
			name := strings.Join(parts[:3], ".")
			r.routers[name] = append(r.routers[name], traefikPrefix+key+"="+value)
			traefik = append(traefik, tag)
			slices.Sort(r.routers[name])
		}
	}
	if disabled {
		r.routers = nil
	} else if !overMesh {
		r.exposing = append(r.exposing, traefik...)
	}
	return r
}

// routerDefinition is a run of one service's instances that define a router alike.
type routerDefinition struct {
	tags      []string
	instances []*catalog.Instance
}

func findRoutingConflicts(in *audit.Input) audit.Result {
	var result audit.Result
	routers := map[catalog.ServiceKey][]routerDefinition{}
	for _, s := range in.Services {
		var inherited []*catalog.Instance
		for alike := range audit.RunsOf(s.Instances, routedAlike) {
			r := routingOf(alike[0].Tags)
			if alike[0].Kind == catalog.KindSidecar {
				inherited = append(inherited, inheritors(in, alike, r.exposing)...)
			} else if len(r.routers) > 0 && slices.ContainsFunc(alike, in.InService) {
				for name, tags := range r.routers {
					key := catalog.ServiceKey{Scope: s.Scope, Name: name}
					routers[key] = append(routers[key], routerDefinition{tags, alike})
				}
			}
		}
		if len(inherited) > 0 {
			f := in.About(inherited...)
			f.Field = "tags"
			f.Actual = catalog.List(routingOf(inherited[0].Tags).exposing)
			f.Message = fmt.Sprintf("%s inherited the routing tags of %q, so the load balancer sends plain traffic to a mutual TLS port",
				phrase.Count(len(inherited), "sidecar"), inherited[0].Proxy.DestinationService)
			f.Advice = "Give the sidecar a tag of its own, such as traefik.enable=false. An empty list still inherits."
			f.AlsoAbout(audit.DestinationKey(inherited[0]))
			result.Add(f)
		}
	}
	for key, definitions := range routers {
		result.Add(routerConflict(in, key.Name, definitions)...)
	}
	return result
}

// inheritors picks the sidecars whose destination carries the same routing tags.
func inheritors(in *audit.Input, sidecars []*catalog.Instance, exposing []string) []*catalog.Instance {
	if len(exposing) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(sidecars), func(i *catalog.Instance) bool {
		if !audit.IsSidecar(i) {
			return true
		}
		parent := in.DestinationOf(i)
		if siblings := in.Snapshot.Services[audit.DestinationKey(i)]; i.Proxy.DestinationID == "" && len(siblings) > 0 {
			parent = siblings[0]
		}
		return parent == nil || slices.ContainsFunc(exposing, func(tag string) bool { return !slices.Contains(parent.Tags, tag) })
	})
}

func routerConflict(in *audit.Input, router string, definitions []routerDefinition) []audit.Draft {
	first := definitions[0]
	other := slices.IndexFunc(definitions, func(d routerDefinition) bool { return !slices.Equal(d.tags, first.tags) })
	if other < 0 {
		return nil
	}
	var instances []*catalog.Instance
	for _, d := range definitions {
		instances = append(instances, d.instances...)
	}
	f := in.About(instances...)
	f.Field = traefikPrefix + router
	f.Expected = catalog.List(first.tags)
	f.Actual = catalog.List(definitions[other].tags)
	f.Message = fmt.Sprintf("instances of %s define one Traefik router in different ways, so Traefik drops it",
		phrase.Names(audit.ServiceNames(instances)))
	f.Advice = "Give each router a name of its own, or make the definitions the same."

	// One service that holds both definitions is being deployed, whichever others share the router.
	for _, own := range group.InOrder(definitions, func(d routerDefinition) string { return d.instances[0].Service }) {
		if !slices.ContainsFunc(own, func(d routerDefinition) bool { return !slices.Equal(d.tags, own[0].tags) }) {
			continue
		}
		f.Wait = finding.Wait{For: audit.RolloutTime, Meanwhile: finding.ShownAsInfo}
		if in.Earlier(f.Finding) == nil && in.SeenChanging(own[0].instances[0].ServiceKey(), deployPause) {
			f.Wait.Meanwhile = finding.LeftPending
			break
		}
	}
	return []audit.Draft{f}
}
