// Package routing holds the rules on the routes that tags and config entries ask of Traefik, Fabio and API gateways.
package routing

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/traefik"
)

// Conflict is the rule routing-conflict.
var Conflict = &audit.Rule{
	ID: "routing-conflict", Severity: finding.Warning,
	Summary: "A sidecar inherited Traefik or Fabio routing tags",
	Explanation: `Fires when a sidecar carries the Traefik or Fabio routing tags of its service, as one with no tags of its own does. The router then sends plain traffic to the proxy's mutual TLS port, and those requests fail.

It leaves out Traefik's tags where they include traefik.enable=false or traefik.consulcatalog.connect=true. Only the default prefixes, traefik. and urlprefix-, are known.

Example: web has traefik.enable=true and an empty sidecar_service block. That is a warning on web-sidecar-proxy.

Give the sidecar a tag of its own, since an empty list still inherits. If Traefik runs with connectByDefault, waive the rule.`,
	Check: findInheritedTags, Foresees: true,
}

func findInheritedTags(in *audit.Input) audit.Result {
	var result audit.Result
	for _, runs := range routedServices(in.Facts) {
		var inherited []*catalog.Instance
		var tags []string
		for _, run := range runs {
			if found := inheritors(in, run.instances, run.exposing()); len(found) > 0 {
				inherited = append(inherited, found...)
				tags = run.exposing()
			}
		}
		if len(inherited) == 0 {
			continue
		}
		f := in.About(inherited...)
		f.Field = "tags"
		f.Actual = catalog.List(tags)
		f.Message = fmt.Sprintf("%s inherited the routing tags of %q, so the load balancer sends plain traffic to a mutual TLS port",
			phrase.Count(len(inherited), "sidecar"), inherited[0].Proxy.DestinationService)
		f.Advice = "Give the sidecar a tag of its own, such as traefik.enable=false. An empty list still inherits."
		f.AlsoAbout(audit.DestinationKey(inherited[0]))
		result.Add(f)
	}
	return result
}

// exposing gives the tags that make a load balancer send plain traffic to the instances.
func (r routed) exposing() []string {
	isPlain := !r.labels.Disabled && !r.labels.OverMesh
	return slices.DeleteFunc(slices.Clone(r.instances[0].Tags), func(tag string) bool {
		lower := strings.ToLower(tag)
		asksTraefik := strings.HasPrefix(lower, traefik.Prefix+"enable=") || strings.Contains(lower, ".routers.")
		asksForPlain := isPlain && strings.HasPrefix(tag, traefik.Prefix) && asksTraefik
		return !asksForPlain && !strings.HasPrefix(tag, fabioPrefix)
	})
}

// inheritors picks the sidecars whose destination carries the same routing tags.
func inheritors(in *audit.Input, sidecars []*catalog.Instance, exposing []string) []*catalog.Instance {
	if len(exposing) == 0 || sidecars[0].Kind != catalog.KindSidecar {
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
