package health

import (
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
)

// listener is one program's port. Nodes that catalog writers make up hold many programs, which only the address tells apart.
type listener struct {
	node    catalog.NodeKey
	address string
	port    int
}

func listenerOf(facts *audit.Facts, i *catalog.Instance) listener {
	at := listener{i.NodeKey(), i.Address, i.Port}
	if node := facts.Snapshot.Nodes[at.node]; at.address == "" && node != nil {
		at.address = node.Address
	}
	return at
}

// roles are the names under which one listener is in service, and those under which its own checks fail.
type roles struct{ held, failing []catalog.ServiceKey }

// rolesByListener has only the listeners that fail under some name.
var rolesByListener = audit.Shared(func(facts *audit.Facts) map[listener]*roles {
	byListener := map[listener]*roles{}
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			if i.Port == 0 || i.Health() != catalog.Critical {
				continue
			}
			at := listenerOf(facts, i)
			if byListener[at] == nil {
				byListener[at] = &roles{}
			}
			byListener[at].failing = append(byListener[at].failing, s.ServiceKey)
		}
	}
	for _, s := range facts.Services {
		for _, i := range s.Instances {
			if r := byListener[listenerOf(facts, i)]; r != nil && facts.InService(i) {
				r.held = append(r.held, s.ServiceKey)
			}
		}
	}
	// The instances of one service came one after another.
	for _, r := range byListener {
		r.held = slices.Compact(r.held)
		r.failing = slices.Compact(r.failing)
	}
	return byListener
})

// listenersByRole lists, of those listeners, the ones that are in service under each name.
var listenersByRole = audit.Shared(func(facts *audit.Facts) map[catalog.ServiceKey][]*roles {
	byRole := map[catalog.ServiceKey][]*roles{}
	for _, r := range rolesByListener(facts) {
		for _, role := range r.held {
			byRole[role] = append(byRole[role], r)
		}
	}
	return byRole
})

// isStandby reports a critical instance that stands for a role which its program does not have now. The same port passes
// under another name, and in some other program the two names are the other way round.
func isStandby(in *audit.Input, critical *catalog.Instance) bool {
	own := rolesByListener(in.Facts)[listenerOf(in.Facts, critical)]
	if own == nil || len(own.held) == 0 {
		return false
	}
	role := critical.ServiceKey()
	isHeldInstead := func(other catalog.ServiceKey) bool { return other != role && slices.Contains(own.held, other) }
	return slices.ContainsFunc(listenersByRole(in.Facts)[role], func(holder *roles) bool {
		return holder != own && slices.ContainsFunc(holder.failing, isHeldInstead)
	})
}
