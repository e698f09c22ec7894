package scan

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

const unknownKind = "invalid config entry kind"

// entriesRead is a site's config entries, and which kinds they are complete for.
type entriesRead struct {
	entries map[catalog.EntryKey]*catalog.Entry
	kinds   []string
	why     string
	hidden  bool
	// cost is in requests and bytes, for pacing.
	requests, bytes int
}

// readEntries never fails: a kind that could not be read is left out of kinds, and matters only if a spec needs it.
func (z *site) readEntries(ctx context.Context, mode consistency) entriesRead {
	read := entriesRead{entries: map[catalog.EntryKey]*catalog.Entry{}, kinds: configentry.KindNames()}
	type list struct{ kind, namespace string }
	var lists []list
	for _, kind := range configentry.Kinds {
		// An older server would log the request as an error.
		if z.version.before(version(kind.Since)) {
			continue
		}
		for _, namespace := range z.namespaces {
			lists = append(lists, list{kind.Name, namespace})
		}
	}
	var mu sync.Mutex
	_ = each(ctx, lists, func(ctx context.Context, l list) error {
		entries, a, err := z.readKind(ctx, l.kind, l.namespace, mode)
		mu.Lock()
		defer mu.Unlock()
		read.requests, read.bytes = read.requests+1, read.bytes+a.bytes
		if says(err, unknownKind) || status(err) == http.StatusNotFound {
			return nil
		}
		if err != nil || a.filtered {
			read.kinds = slices.DeleteFunc(read.kinds, func(kind string) bool { return kind == l.kind })
			read.why = "ACLs hide some config entries"
			read.hidden = err == nil
		}
		if err != nil {
			read.why = fmt.Sprintf("read %s entries: %v", l.kind, err)
			if transient(err) {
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
		read.kinds, read.why = nil, "interrupted"
	}
	return read
}

func (z *site) readKind(ctx context.Context, kind, namespace string, mode consistency) (entries []*catalog.Entry, a answer, err error) {
	a, err = z.client.get(ctx, z.request("config/"+kind, namespace, mode), buffered(func(d *jx.Decoder) error {
		entries = nil
		return array(d, func(d *jx.Decoder) error {
			doc, err := d.Raw()
			if err != nil {
				return err
			}
			entry, err := configentry.Parse(doc)
			if err != nil {
				return err
			}
			entry.Scope = z.key(namespace, "").Scope
			entries = append(entries, entry)
			return nil
		})
	}))
	return entries, a, err
}

// entriesIndex gives the index of the last write to a config entry of any kind: they share one table.
func (z *site) entriesIndex(ctx context.Context, namespace string) (uint64, error) {
	a, err := z.client.get(ctx, z.request("config/proxy-defaults", namespace, defaultRead), ignoreBody)
	return a.index, err
}

// describe notes in a site's coverage what was read.
func (r *entriesRead) describe(coverage *catalog.Site) {
	coverage.EntryKinds = r.kinds
	coverage.EntriesWhy = r.why
	coverage.EntriesHidden = r.hidden
}
