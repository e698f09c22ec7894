package mesh

import (
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// flow is traffic that reaches a service, through one proxy or, where that is nil, by a way that is out of sight.
type flow struct {
	to    configentry.Target
	proxy *catalog.Instance
}

// flowsTo follows a name's chain. It gives a flow with no proxy for an end that may work, and none for one that cannot.
func (t *traffic) flowsTo(service catalog.ServiceKey, protocol string) (flows []flow) {
	for _, end := range t.mesh.Follow(service.Datacenter, configentry.Target{ServiceKey: service}, protocol).Ends {
		if !end.Idle {
			flows = append(flows, t.flowsAt(end)...)
		}
	}
	return flows
}

func (t *traffic) flowsAt(end configentry.End) (flows []flow) {
	for _, target := range append([]configentry.End{end}, end.Failover...) {
		reached := t.reachTarget(target)
		if isOutOfSight := len(reached.proxies) == 0 && !reached.flaw.isLocal(); isOutOfSight {
			return []flow{{to: target.Target}}
		}
		for _, proxy := range reached.proxies {
			isLeftOut := target.OnlyPassing && t.Snapshot.Health(proxy) != catalog.Passing
			if t.InService(proxy) && !isLeftOut {
				flows = append(flows, flow{configentry.Target{ServiceKey: target.ServiceKey}, proxy})
			}
		}
		if len(flows) > 0 {
			break
		}
	}
	return flows
}

// deadEnd names the places in a chain where traffic is lost.
func (t *traffic) deadEnd(service catalog.ServiceKey, protocol string) string {
	var names []string
	for _, end := range t.mesh.Follow(service.Datacenter, configentry.Target{ServiceKey: service}, protocol).Ends {
		if !end.Idle && len(t.flowsAt(end)) == 0 {
			names = append(names, strings.TrimPrefix(end.Subset+"."+end.Name, "."))
		}
	}
	return strings.Join(names, ", ")
}

// through gives traffic that finds its way by other entries. It has followed nothing.
func (t *traffic) through(mesh *configentry.Mesh) *traffic {
	return &traffic{Facts: t.Facts, mesh: mesh, filters: t.filters, linked: t.linked, reached: map[configentry.Target]outcome{}}
}
