package evidence

import (
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/traefik"
)

// Links are Consul's answers on peerings, prepared queries, other datacenters and the default intention.
// They cover the sites that were read. A rule says for itself which of their parts it lacked.
var Links = NewSource(linksName, func(links *catalog.Links, _ *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		if slices.Contains(f.Evidence, linksName) && links.Of(f.Scope) == nil {
			return "Consul was not asked about the links of its datacenter"
		}
		return ""
	}
})

// Traefik is what the Traefiks of the settings serve.
var Traefik = NewSource("traefik", func(*traefik.Served, *catalog.Snapshot) func(*finding.Finding) string {
	return func(*finding.Finding) string { return "" }
})

const linksName = "mesh links"
