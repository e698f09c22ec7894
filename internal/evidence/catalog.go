package evidence

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Catalog covers a finding if nothing that it rests on can have been hidden or missed.
var Catalog = NewSource("catalog", func(snapshot, _ *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		if len(snapshot.Coverage.SitesFor(f.Scope)) == 0 {
			return "its part of the catalog was not read"
		}
		site := UncheckedSite(snapshot, f)
		switch {
		case site == nil:
			return ""
		case f.Kind != "" && site.Readable(), site.DropsField(f.Field):
			return cmp.Or(site.EntriesWhy, site.Why, "its kind of config entry was not read")
		}
		return cmp.Or(site.Why, "not all of "+site.Label()+" could be seen")
	}
})

// History covers the sites that have been watched, or scanned more than once.
var History = NewSource("history", func(past *history.Past, snapshot *catalog.Snapshot) func(*finding.Finding) string {
	return func(f *finding.Finding) string {
		for _, site := range snapshot.Coverage.SitesFor(f.Scope) {
			if !past.Observed(site).ShowChange() {
				return "there is no history of " + site.Label() + " yet"
			}
		}
		return ""
	}
})

// UncheckedSite gives a site in which something that the finding rests on may be out of sight, or nil.
// A finding about something absent can be about several sites.
func UncheckedSite(snapshot *catalog.Snapshot, f *finding.Finding) *catalog.Site {
	for _, site := range snapshot.Coverage.SitesFor(f.Scope) {
		if !sees(snapshot, site, f) {
			return site
		}
	}
	return nil
}

// ServicesOf lists the services whose instances a finding rests on.
func ServicesOf(f *finding.Finding) []catalog.ServiceKey {
	if f.Kind != "" || f.Service == "" {
		return f.Services
	}
	return append([]catalog.ServiceKey{f.ServiceKey()}, f.Services...)
}

func sees(snapshot *catalog.Snapshot, site *catalog.Site, f *finding.Finding) bool {
	switch {
	case !site.Readable():
		return false
	case f.Kind != "":
		return seesEntry(snapshot, site, f)
	case site.DropsField(f.Field):
		return false
	case site.Visibility == catalog.Full:
		return true
	case f.Node != "" && snapshot.Nodes[site.Scope().Node(f.Node)] == nil:
		return false
	case site.Visibility == catalog.Unverifiable:
		return stillVisible(snapshot, site, f)
	case f.Service == "" && f.Node == "":
		return false
	}
	// Consul has said of each service that it hid no instance.
	return !slices.ContainsFunc(ServicesOf(f), func(key catalog.ServiceKey) bool {
		return !snapshot.Coverage.Verified[inSite(key, site)]
	})
}

func seesEntry(snapshot *catalog.Snapshot, site *catalog.Site, f *finding.Finding) bool {
	key := catalog.EntryKey{Scope: inSite(f.ServiceKey(), site).Scope, Kind: f.Kind, Name: strings.ToLower(f.Service)}
	mayBeHidden := site.Visibility != catalog.Full && snapshot.Entries[key] == nil
	return slices.Contains(site.EntryKinds, f.Kind) && !mayBeHidden
}

// stillVisible is for a Consul that does not say what it hides. ACLs go by the names of services and nodes,
// so nothing of the finding is hidden while all of those show.
func stillVisible(snapshot *catalog.Snapshot, site *catalog.Site, f *finding.Finding) bool {
	for _, key := range ServicesOf(f) {
		shows := func(site *catalog.Site) bool { return snapshot.Services[inSite(key, site)] != nil }
		if !slices.ContainsFunc(snapshot.Coverage.SitesFor(key.Scope), shows) {
			return false
		}
	}
	isGone := func(node string) bool {
		return node != "" && f.Datacenter != "" && snapshot.Nodes[site.Scope().Node(node)] == nil
	}
	return !slices.ContainsFunc(f.Nodes, isGone) && !slices.ContainsFunc(f.Instances, func(i finding.Instance) bool { return isGone(i.Node) })
}

// inSite gives the key under which a site would hold the service.
func inSite(key catalog.ServiceKey, site *catalog.Site) catalog.ServiceKey {
	key.Datacenter = site.Datacenter
	key.Partition = site.Partition
	if !site.Enterprise {
		key.Namespace = catalog.Default
	}
	return key
}
