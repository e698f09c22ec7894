package configentry

import (
	"cmp"
	"slices"

	"consul-auditor/internal/catalog"
)

// apiGatewayController is the external-source of the controller that ran API gateways before consul-k8s did.
const apiGatewayController catalog.Writer = "consul-api-gateway"

// Owner gives the program that writes an entry from declarations of its own, or "" if it is left to people.
func Owner(e *catalog.Entry, snapshot *catalog.Snapshot) catalog.Writer {
	switch {
	case e.Writer == catalog.WriterK8s || e.Writer == catalog.WriterNomad || e.Writer == apiGatewayController:
		return e.Writer
	case bodyOf(e).Get("Meta", "k8s-name") != nil:
		// What consul-k8s makes of the Gateway API's resources has no external-source.
		return catalog.WriterK8s
	case e.Kind != IngressGateway && e.Kind != TerminatingGateway:
		return ""
	}
	// Nomad does not mark a gateway's entry, which Consul copies to every datacenter.
	runsOnNomad := func(i *catalog.Instance) bool { return i.Kind == e.Kind && catalog.AllocationID(i.ID) != "" }
	for _, site := range snapshot.Coverage.Sites {
		gateway := catalog.ServiceKey{Scope: e.Scope, Name: cmp.Or(e.WrittenName, e.Name)}
		gateway.Datacenter = site.Datacenter
		if slices.ContainsFunc(snapshot.Services[gateway], runsOnNomad) {
			return catalog.WriterNomad
		}
	}
	return ""
}
