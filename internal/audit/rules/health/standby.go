package health

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
)

// listener is a port on a node.
type listener struct {
	node catalog.NodeKey
	port int
}

var instancesByListener = audit.Shared(func(facts *audit.Facts) map[listener][]*catalog.Instance {
	instances := map[listener][]*catalog.Instance{}
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			at := listener{i.NodeKey(), i.Port}
			instances[at] = append(instances[at], i)
		}
	}
	return instances
})

// isStandby reports a critical instance that stands for a role which its program does not have now. The same port passes
// under another name, and on some other node the two names are the other way round.
func isStandby(in *audit.Input, critical *catalog.Instance) bool {
	sharingPort := func(i *catalog.Instance) []*catalog.Instance {
		return instancesByListener(in.Facts)[listener{i.NodeKey(), i.Port}]
	}
	otherRoles := map[string]bool{}
	for _, other := range sharingPort(critical) {
		otherRoles[other.Service] = other.Service != critical.Service && in.InService(other)
	}
	failsInOtherRole := func(i *catalog.Instance) bool { return otherRoles[i.Service] && i.Health() == catalog.Critical }
	return slices.ContainsFunc(in.Snapshot.Services[critical.ServiceKey()], func(holder *catalog.Instance) bool {
		return in.InService(holder) && slices.ContainsFunc(sharingPort(holder), failsInOtherRole)
	})
}
