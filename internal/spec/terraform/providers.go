package terraform

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/tree"
)

var providerSource = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`provider\["[^"]*"\]`) })

// providerInState shortens `module.a.provider["registry.terraform.io/hashicorp/consul"].east` to "module.a.consul.east".
func providerInState(address string) string {
	return providerSource().ReplaceAllLiteralString(address, "consul")
}

// providersInPlan gives the provider of each resource in a plan's configuration, by its address without indexes.
func providersInPlan(configuration *tree.Node) map[string]string {
	configured := map[string]bool{}
	for _, provider := range configuration.Get("provider_config").Children() {
		configured[provider.Key] = true
	}
	providers := map[string]string{}
	var visit func(module *tree.Node, prefix string)
	visit = func(module *tree.Node, prefix string) {
		for _, declared := range module.Get("resources").Children() {
			key := declared.Get("provider_config_key").String()
			// Older releases put a module's name before a provider that it only inherits.
			if !configured[key] {
				key = key[strings.LastIndex(key, ":")+1:]
			}
			providers[prefix+declared.Get("address").String()] = strings.ReplaceAll(key, ":", ".")
		}
		for _, call := range module.Get("module_calls").Children() {
			visit(call.Get("module"), prefix+"module."+call.Key+".")
		}
	}
	visit(configuration.Get("root_module"), "")
	return providers
}

// ofOneProvider keeps the resources that are known to be for the audited Consul. Where there are several providers,
// those are the chosen one's. With no choice, they are those in a datacenter that only one provider writes to.
func (r reader) ofOneProvider(doc *tree.Node, resources []*resource, chosen string) []*resource {
	resources = slices.DeleteFunc(resources, func(res *resource) bool { return !isAboutCatalog(res.kind) })
	providers := map[string]bool{}
	writers := map[string]map[string]bool{}
	for _, res := range resources {
		providers[res.provider] = true
		if writers[res.datacenter()] == nil {
			writers[res.datacenter()] = map[string]bool{}
		}
		writers[res.datacenter()][res.provider] = true
	}
	names := strings.Join(slices.Sorted(maps.Keys(providers)), ", ")
	what := "the resources of several Consul providers (" + names + ")"
	advice := "choose one with the spec path's provider setting"
	switch {
	case providers[""] && declaresAnEntryTwice(resources):
		what, advice = "the resources of what seem to be several Consul providers", "pass the state file or a plan, which name them"
	case len(providers) < 2:
		return resources
	case chosen != "":
		if !providers[chosen] {
			r.Failf(doc, "the provider %q has no resource here; the providers are %s", chosen, names)
		}
		return slices.DeleteFunc(resources, func(res *resource) bool { return res.provider != chosen })
	}
	all := len(resources)
	resources = slices.DeleteFunc(resources, func(res *resource) bool {
		return res.datacenter() == "" || len(writers[res.datacenter()]) > 1
	})
	if len(resources) < all {
		r.Uncompare(doc, what, advice)
	}
	return resources
}

// datacenter is empty for a config entry, which names none, and where it is not known yet.
func (res *resource) datacenter() string {
	if datacenter := res.values.Get("datacenter"); !document.IsUnknown(datacenter) {
		return datacenter.String()
	}
	return ""
}

// declaresAnEntryTwice is the only sign of several providers in what show -json makes of state.
func declaresAnEntryTwice(resources []*resource) bool {
	type entry struct{ kind, partition, namespace, name string }
	seen := map[entry]bool{}
	for _, res := range resources {
		if !strings.HasPrefix(res.kind, genericEntry) {
			continue
		}
		text := func(key string) string { return res.values.Get(key).String() }
		e := entry{cmp.Or(text("kind"), res.kind), text("partition"), text("namespace"), text("name")}
		if seen[e] {
			return true
		}
		seen[e] = true
	}
	return false
}
