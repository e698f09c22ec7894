package mesh

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
)

// secretSender gives the service whose entry or upstream holds a name that must not be shown, if the traffic
// depends on one. A finding could not mask it, as its subject is that name.
func (t *traffic) secretSender(a arrival) (service catalog.ServiceKey, found bool) {
	for _, entry := range append([]*configentry.Routing{a.entry}, a.Via...) {
		if entry != nil && t.holdsSecretName(entry) {
			return entry.Service(), true
		}
	}
	if a.entry != nil {
		return service, false
	}
	proxy := a.proxies[0]
	return proxy.ServiceKey(), slices.ContainsFunc(proxy.Proxy.Upstreams, func(u catalog.Upstream) bool {
		return strings.EqualFold(u.Name, a.to.Name) && secret.HoldsMask(t.Masker.Field(proxy.Service, catalog.FieldUpstreams, u.Name))
	})
}

func (t *traffic) holdsSecretName(entry *configentry.Routing) bool {
	holds, known := t.secretNames[entry]
	if !known {
		masked := configentry.ReadRouting(t.Masker.Entry(entry.Entry))
		holds = masked.AnyName(secret.HoldsMask)
		t.secretNames[entry] = holds
	}
	return holds
}
