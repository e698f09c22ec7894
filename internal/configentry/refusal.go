package configentry

import (
	"cmp"
	"fmt"

	"consul-auditor/internal/catalog"
)

// Refusal is why Consul would not take a set of entries, each of which is valid by itself.
type Refusal struct {
	// Service is where they go wrong, and Why says how, with "it" for that service.
	Service catalog.ServiceKey
	Why     string
	// Via lists the entries that lead there.
	Via []*Routing
}

// Check holds an entry against the others, as Consul does at each write. Sure is false if some were not read.
func (m *Mesh) Check(entry *Routing) (refusal *Refusal, sure bool) {
	own := Target{ServiceKey: entry.Service()}
	switch {
	case entry.StartsChain():
		chain := m.Follow(entry.Datacenter, own, "")
		return chain.Refusal, !chain.Unsure
	case entry.NeedsHTTP && entry.Name != Wildcard:
		return m.checkProtocol(entry, own.ServiceKey, IsHTTP, "the permissions of its intentions need HTTP")
	case entry.Kind != IngressGateway:
		return nil, true
	}
	sure = true
	for _, to := range entry.References {
		service := m.Locate(own, to).ServiceKey
		// Consul lets a service change its protocol behind a TCP listener that is there already, unless it is routed or split.
		isPassedThrough := to.Protocol == TCP && m.changed[entry.EntryKey] == nil && m.Entry(Router, service) == nil && m.Entry(Splitter, service) == nil
		if to.Service == Wildcard || isPassedThrough {
			continue
		}
		fits := func(protocol string) bool { return protocol == to.Protocol }
		refusal, known := m.checkProtocol(entry, service, fits, "that of the gateway's listener is "+to.Protocol)
		if refusal != nil {
			return refusal, true
		}
		sure = sure && known
	}
	return nil, sure
}

func (m *Mesh) checkProtocol(entry *Routing, service catalog.ServiceKey, fits func(string) bool, need string) (*Refusal, bool) {
	protocol, known := m.DeclaredProtocol(service)
	protocol = cmp.Or(protocol, TCP)
	if !known || fits(protocol) {
		return nil, known
	}
	return &Refusal{Service: service, Via: []*Routing{entry}, Why: fmt.Sprintf("its protocol is %s, and %s", protocol, need)}, true
}

// CheckWrite is Check for one write to the live mesh, and for each entry that depends on it.
func (m *Mesh) CheckWrite(entry *catalog.Entry) (refusal *Refusal, sure bool) {
	after := m.With(entry)
	sure = true
	for _, affected := range append([]*Routing{after.changed[entry.EntryKey]}, m.DependingOn(entry)...) {
		refusal, known := after.Check(affected)
		if refusal != nil {
			return refusal, true
		}
		sure = sure && known
	}
	return nil, sure
}

// DependingOn lists the other entries of its site whose chains may pass through an entry.
func (m *Mesh) DependingOn(entry *catalog.Entry) []*Routing {
	if m.naming == nil {
		m.indexNames()
	}
	var found []*Routing
	seen := map[*Routing]bool{m.live[entry.EntryKey]: true}
	names := []string{entry.Name}
	if entry.Kind == ProxyDefaults {
		names = []string{""}
	}
	asked := map[string]bool{names[0]: true}
	for at := 0; at < len(names); at++ {
		for _, other := range m.naming[names[at]] {
			if seen[other] || other.Site() != entry.Site() {
				continue
			}
			seen[other] = true
			found = append(found, other)
			if other.StartsChain() && !asked[other.Name] {
				asked[other.Name] = true
				names = append(names, other.Name)
			}
		}
	}
	return found
}

// indexNames files every entry under the empty name too.
func (m *Mesh) indexNames() {
	m.naming = map[string][]*Routing{"": m.Entries()}
	for _, entry := range m.naming[""] {
		m.naming[entry.Name] = append(m.naming[entry.Name], entry)
		for _, to := range entry.allReferences() {
			if to.Service != "" && entry.Kind != Intentions {
				m.naming[to.Service] = append(m.naming[to.Service], entry)
			}
		}
	}
}
