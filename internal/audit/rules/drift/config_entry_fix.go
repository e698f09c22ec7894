package drift

import (
	"bytes"
	"fmt"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules/mesh"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
)

// entryRepair says how to have an entry written, and gives the command where Consul is sure to take its file.
// It advises no write that Consul would refuse.
func entryRepair(facts *audit.Facts, want *spec.Entry, scope catalog.Scope) (advice, fix string) {
	refusal, harm := mesh.CheckWrite(facts, want, scope)
	switch {
	case refusal != nil:
		return fmt.Sprintf("Consul would refuse the entry because of %q: %s. Correct that first", refusal.Service.Name, refusal.Why), ""
	case want.Origin == spec.Kubernetes:
		return controllerAdvice(facts, want, scope), ""
	case want.Origin != spec.ConsulFile:
		return rewriteAdvice(want.Origin), ""
	case harm != "":
		return fmt.Sprintf("Check what depends on the entry, as %s. Then write %s with consul config write", harm, want.Source.File), ""
	case want.Writable && !isContested(facts, want, scope):
		fix = writeCommand(facts, want, scope)
	}
	return "Write the entry in " + want.Source.File + " with consul config write", fix
}

const restartController = "restart its controller, the connect injector"

// controllerAdvice goes by why consul-k8s has not brought an entry into line with its resource.
func controllerAdvice(facts *audit.Facts, want *spec.Entry, scope catalog.Scope) string {
	have := facts.Snapshot.Entries[catalog.EntryKey{Scope: scope, Kind: want.Kind, Name: want.Name}]
	var resource *spec.LiveResource
	if cluster := facts.Workload.Cluster(); cluster != nil {
		resource = cluster.Resources[want.Source.File]
	}
	switch {
	case have != nil && configentry.ControllerDatacenter(have) == "":
		return "consul-k8s does not overwrite an entry that lacks its meta. Delete the entry (consul config delete), and then " + restartController
	case resource == nil:
		return "Apply the manifest. If it is applied already, note that consul-k8s does not watch Consul, and " + restartController
	case resource.Failure != "":
		return "Correct what the reason of consul-k8s names; it then tries again by itself. Or take the resource back"
	case resource.IsUnsynced():
		return "See that the connect injector of consul-k8s runs, and look at its log"
	}
	return "The entry was changed in Consul, which consul-k8s does not watch. To have it written again, " + restartController
}

// isContested reports whether another spec or a controller wants the entry otherwise.
func isContested(facts *audit.Facts, want *spec.Entry, scope catalog.Scope) bool {
	have := facts.Snapshot.Entries[catalog.EntryKey{Scope: scope, Kind: want.Kind, Name: want.Name}]
	if have != nil && configentry.Owner(have, facts.Snapshot) != "" {
		return true
	}
	scope.Datacenter = "" // Consul copies an entry to every datacenter.
	for _, other := range entrySpecsByName(facts)[want.Kind+"/"+want.Name] {
		elsewhere := other.Scope
		elsewhere.Datacenter = ""
		if elsewhere.Overlaps(scope) && !bytes.Equal(other.Body, want.Body) {
			return true
		}
	}
	return false
}

var entrySpecsByName = audit.Shared(func(facts *audit.Facts) map[string][]*spec.Entry {
	byName := map[string][]*spec.Entry{}
	for _, want := range facts.Specs.Entries {
		byName[want.Kind+"/"+want.Name] = append(byName[want.Kind+"/"+want.Name], want)
	}
	return byName
})

func writeCommand(facts *audit.Facts, want *spec.Entry, scope catalog.Scope) string {
	sites := facts.Snapshot.Coverage.SitesFor(scope)
	// Community Edition refuses an entry that names a namespace or a partition.
	if len(sites) == 0 {
		return ""
	}
	if !sites[0].Enterprise && want.Namespace+want.Partition != "" {
		return ""
	}
	placeIsUnknown := scope.Partition == "" || scope.Namespace == configentry.Wildcard
	if sites[0].Enterprise && placeIsUnknown {
		return ""
	}
	file := want.Source.File
	if strings.HasPrefix(file, "-") {
		file = "./" + file
	}
	return facts.ConsulCommand("config write", scope, "-datacenter", sites[0].Datacenter, file)
}
