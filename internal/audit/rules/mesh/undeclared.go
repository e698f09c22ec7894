package mesh

import (
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
)

// Undeclared is a setting that a sidecar of Nomad's has, that its job leaves out, and that config entries can supply.
type Undeclared struct {
	// Upstream is nil for the proxy's exposed paths.
	Upstream *catalog.Upstream
	Setting  string
	// From is the entry that supplies it. Without one it is drift, unless MayBeSupplied says that some were not read.
	From          *configentry.Routing
	MayBeSupplied bool
}

// IsDrift reports that no config entry accounts for the setting.
func (u Undeclared) IsDrift() bool { return u.From == nil && !u.MayBeSupplied }

// Field names the setting as findings do.
func (u Undeclared) Field() string {
	if u.Upstream == nil {
		return catalog.FieldExposed
	}
	return catalog.UpstreamField(u.Upstream.Name, u.Setting)
}

// Value is what the sidecar has in the field.
func (u Undeclared) Value(sidecar *catalog.Instance) catalog.Value {
	if u.Upstream == nil {
		return catalog.List(sidecar.Proxy.Exposed)
	}
	return catalog.Lookup(u.Upstream.Settings, u.Setting)
}

// UndeclaredIn holds a sidecar against one expectation, and asks the config entries about what that leaves out.
func UndeclaredIn(facts *audit.Facts, want *spec.Service, sidecar *catalog.Instance) []Undeclared {
	if want.Job == nil || want.Proxy == nil || !audit.IsSidecar(sidecar) {
		return nil
	}
	var all []Undeclared
	own := audit.DestinationKey(sidecar)
	for declared, u := range match.PairUpstreams(want.Proxy, sidecar.Proxy) {
		for setting := range u.Settings {
			if catalog.MayBeFilledIn(setting) && declared.Settings.RulesOut(setting) {
				all = append(all, undeclaredSetting(facts.Mesh(), folded(own), u, setting))
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Undeclared) int { return strings.Compare(a.Setting, b.Setting) })
	paths := want.Proxy.Exposed
	declaresNoPath := paths != nil && !paths.Open && len(paths.Items) == 0
	if declaresNoPath && len(sidecar.Proxy.Exposed) > 0 {
		mesh := facts.Mesh()
		all = append(all, Undeclared{From: mesh.SuppliesExposedPaths(folded(own)), MayBeSupplied: !mesh.SeesDefaults(own.Scope)})
	}
	return all
}

func undeclaredSetting(mesh *configentry.Mesh, own catalog.ServiceKey, u *catalog.Upstream, setting string) Undeclared {
	// An agent takes the entries of its own datacenter, wherever the upstream is.
	to := mesh.Locate(configentry.Target{ServiceKey: own}, configentry.Reference{
		Service: strings.ToLower(u.Name), Scope: catalog.Scope{Partition: u.Partition, Namespace: u.Namespace},
	})
	return Undeclared{
		Upstream: u, Setting: setting, From: mesh.SuppliesSetting(own, to.ServiceKey, setting),
		MayBeSupplied: !mesh.SeesDefaults(own.Scope) || !mesh.SeesDefaults(to.Scope),
	}
}
