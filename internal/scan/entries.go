package scan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan/transport"
)

// entriesRead is a site's config entries, and which kinds they are complete for.
type entriesRead struct {
	entries map[catalog.EntryKey]*catalog.Entry
	kinds   []string
	why     string
	hidden  bool
	// unreadFields are those of instances that were dropped for the same reason.
	unreadFields []string
	// newerServers is their version, if that is later than any that is known.
	newerServers string
	// newest is the highest index of any answer.
	newest uint64
	// cost is in requests and bytes, for pacing.
	requests, bytes int
}

// readEntries never fails: a kind that could not be read is left out of kinds, and matters only if a spec needs it.
func (z *site) readEntries(ctx context.Context, mode transport.Consistency, atLeast uint64) entriesRead {
	if z.oldAgent != 0 {
		return z.unreadByOlderAgent(z.oldAgent)
	}
	read := entriesRead{entries: map[catalog.EntryKey]*catalog.Entry{}, kinds: configentry.KindNames()}
	if z.version > configentry.NewestConsul {
		read.newerServers = z.version.String()
	}
	type list struct{ kind, namespace string }
	var lists []list
	for _, kind := range configentry.Kinds {
		// A server that lacks the kind would log the request as an error.
		needsEnterprise := z.community && kind.Enterprise
		if z.version.before(version(kind.Since)) || needsEnterprise {
			continue
		}
		for _, namespace := range z.wildcardNamespaces() {
			if kind.Global && namespace == all {
				namespace = catalog.Default
			}
			lists = append(lists, list{kind.Name, namespace})
		}
	}
	var mu sync.Mutex
	_ = each(ctx, z.readers(), lists, func(ctx context.Context, l list) error {
		r := z.request("config/"+l.kind, l.namespace, mode)
		r.AtLeast = atLeast
		entries, a, err := z.readKind(ctx, r, l.namespace)
		mu.Lock()
		defer mu.Unlock()
		read.newest = max(read.newest, a.Index)
		read.requests++
		read.bytes += a.Bytes
		// Servers of a known version are asked only for the kinds that they have. The newest kinds may come in a patch release.
		kind := configentry.KindNamed(l.kind)
		mayLackIt := z.version == 0 || kind.Since == configentry.NewestConsul
		if mayLackIt && transport.Says(err, transport.UnknownKind) {
			return nil
		}
		if isRefused := a.Filtered || transport.StatusOf(err) == http.StatusForbidden; isRefused && kind.Needs != "" {
			read.kinds = slices.DeleteFunc(read.kinds, func(name string) bool { return name == l.kind })
			read.why = cmp.Or(read.why, "the token lacks "+kind.Needs+", which it takes to read "+l.kind+" entries")
			return nil
		}
		if err != nil || a.Filtered {
			read.kinds = slices.DeleteFunc(read.kinds, func(kind string) bool { return kind == l.kind })
			read.why = "ACLs hide some config entries"
			read.hidden = err == nil
		}
		if err != nil {
			read.why = fmt.Sprintf("read %s entries: %v", l.kind, err)
			if transport.IsTransient(err) && !transport.Says(err, transport.UnknownKind) {
				// The other kinds would only fail as slowly.
				read.kinds = nil
				return err
			}
			return nil
		}
		for _, entry := range entries {
			read.entries[entry.EntryKey] = entry
		}
		return nil
	})
	if ctx.Err() != nil {
		read.kinds = nil
		read.why = "interrupted"
	}
	return read
}

func (z *site) readKind(ctx context.Context, r transport.Request, namespace string) (entries []*catalog.Entry, a transport.Answer, err error) {
	a, err = z.client.Get(ctx, r, transport.Buffered(func(d *jx.Decoder) error {
		entries = nil
		return transport.DecodeArray(d, func(d *jx.Decoder) error {
			doc, err := d.Raw()
			if err != nil {
				return err
			}
			entry, err := configentry.Parse(doc)
			if err != nil {
				return err
			}
			home := namespace
			if namespace == all {
				home = cmp.Or(entry.Namespace, catalog.Default)
			}
			entry.Scope = z.key(home, "").Scope
			entries = append(entries, entry)
			return nil
		})
	}))
	return entries, a, err
}

// describe notes in a site's coverage what was read.
func (r *entriesRead) describe(coverage *catalog.Site) {
	coverage.EntryKinds = r.kinds
	coverage.EntriesWhy = r.why
	coverage.EntriesHidden = r.hidden
	coverage.UnreadFields = r.unreadFields
	coverage.NewerServers = r.newerServers
}

// rereadEntries brings a site's config entries up to date. The index is that of their table, or 0 if it is not known.
func (v *View) rereadEntries(ctx context.Context, z *site, mode transport.Consistency, index uint64) entriesRead {
	z.reading.RLock()
	defer z.reading.RUnlock()
	z.entriesMu.Lock()
	defer z.entriesMu.Unlock()
	v.mu.Lock()
	atLeast := max(index, z.newestEntries)
	v.mu.Unlock()
	read := z.readEntries(ctx, mode, atLeast)
	if ctx.Err() != nil {
		return read
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	z.entriesIndex = cmp.Or(index, z.entriesIndex)
	z.newestEntries = read.newest
	z.entriesFailed = read.kinds == nil
	coverage := v.coverageOf(z)
	if coverage.Visibility == catalog.Filtered && z.aclFiltering != filteringReported {
		return read
	}
	before := catalog.NewSnapshot(time.Time{})
	move(v.state.Entries, before.Entries, func(k catalog.EntryKey) bool { return z.holds(k.Scope) })
	maps.Copy(v.state.Entries, read.entries)
	earlier := *coverage
	read.describe(coverage)
	after := catalog.NewSnapshot(time.Now())
	after.Entries = read.entries
	after.Coverage.Sites = []catalog.Site{*coverage}
	v.record(catalog.ReplaceBreaksWithGaps([]catalog.Site{earlier}, after, catalog.Diff(before, after, configentry.Compare))...)
	return read
}
