package scan

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan/transport"

	"github.com/hashicorp/consul/api"
)

// primaryMemory is how long the entries of a primary that is not audited are kept, while the secondary agrees with them.
const primaryMemory = time.Minute

// primaryEntries holds those that were read last, by the primary's site.
type primaryEntries map[catalog.Scope]timedEntries

type timedEntries struct {
	entriesRead
	readAt time.Time
}

// readReplication holds a secondary's config entries against the primary's. Only the status of ACL replication names
// the primary to every token. Without ACLs, there is no replication token that could go bad.
func (r *LinkReader) readReplication(ctx context.Context, snapshot *catalog.Snapshot, site *catalog.Site, links *catalog.SiteLinks) {
	coverage := snapshot.Coverage
	isOther := func(other catalog.Site) bool { return other.Datacenter != site.Datacenter }
	if len(coverage.Unasked) == 0 && !slices.ContainsFunc(coverage.Sites, isOther) {
		return
	}
	status, err := askOnce[api.ACLReplicationStatus](ctx, r.view.client, "acl/replication", url.Values{"dc": {site.Datacenter}})
	if err != nil && !transport.Says(err, "acl support disabled") {
		links.BehindUnread = err.Error()
	}
	if status.SourceDatacenter == "" || status.SourceDatacenter == site.Datacenter {
		return
	}
	links.Primary = status.SourceDatacenter
	primary := catalog.Scope{Datacenter: links.Primary, Partition: site.Partition}
	if audited := coverage.Site(primary); audited != nil && audited.Readable() {
		compareEntries(snapshot, site, primary, entriesRead{entries: snapshot.Entries, kinds: audited.EntryKinds, why: audited.EntriesWhy}, links)
		return
	}
	known := r.primaries[primary]
	compareEntries(snapshot, site, primary, known.entriesRead, links)
	if len(links.Behind) > 0 || time.Since(known.readAt) > primaryMemory {
		r.primaries[primary] = timedEntries{r.readPrimary(ctx, snapshot, site, primary), time.Now()}
		compareEntries(snapshot, site, primary, r.primaries[primary].entriesRead, links)
	}
}

// readPrimary asks for the kinds and namespaces that the secondary has.
func (r *LinkReader) readPrimary(ctx context.Context, snapshot *catalog.Snapshot, secondary *catalog.Site, primary catalog.Scope) entriesRead {
	z := r.view.client.newSite(primary.Datacenter, primary.Partition, secondary.Namespaces)
	z.enterprise = secondary.Enterprise
	z.community = !secondary.Enterprise
	z.version = oldestVersion(serversIn(snapshot, secondary.Datacenter))
	return z.readEntries(ctx, transport.StaleRead, 0)
}

func serversIn(snapshot *catalog.Snapshot, datacenter string) []*catalog.Instance {
	scope := catalog.Scope{Datacenter: datacenter, Partition: catalog.Default, Namespace: catalog.Default}
	return snapshot.Services[catalog.ServiceKey{Scope: scope, Name: "consul"}]
}

func compareEntries(snapshot *catalog.Snapshot, secondary *catalog.Site, primary catalog.Scope, read entriesRead, links *catalog.SiteLinks) {
	isCompared := func(key catalog.EntryKey, site catalog.Scope) bool {
		isReadInBoth := slices.Contains(read.kinds, key.Kind) && slices.Contains(secondary.EntryKinds, key.Kind)
		// Each datacenter has exports of its own.
		return key.Site() == site && isReadInBoth && key.Kind != configentry.ExportedServices
	}
	differing := map[string]bool{}
	note := func(entries, others map[catalog.EntryKey]*catalog.Entry, site, otherSite catalog.Scope) {
		for key, entry := range entries {
			twin := key
			twin.Datacenter = otherSite.Datacenter
			isSame := others[twin] != nil && bytes.Equal(entry.Body, others[twin].Body)
			if isCompared(key, site) && !isSame {
				differing[key.Kind+"/"+key.Name] = true
			}
		}
	}
	note(read.entries, snapshot.Entries, primary, secondary.Scope())
	note(snapshot.Entries, read.entries, secondary.Scope(), primary)
	links.Behind = slices.Sorted(maps.Keys(differing))
	links.BehindUnread = ""
	if len(read.kinds) == 0 || len(secondary.EntryKinds) == 0 {
		links.BehindUnread = cmp.Or(read.why, secondary.EntriesWhy, "the config entries were not read")
	}
}
