package scan

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
)

const unknownKind = "invalid config entry kind"

// kindSince spares older servers requests that they would log as errors.
var kindSince = map[string]version{
	"ingress-gateway": 108, "terminating-gateway": 108, "service-intentions": 109, "mesh": 110, "exported-services": 111,
	"api-gateway": 115, "http-route": 115, "tcp-route": 115, "inline-certificate": 115,
	"jwt-provider": 116, "sameness-group": 116, "control-plane-request-limit": 116, "file-system-certificate": 119,
}

// entriesRead is a zone's config entries, and which kinds they are complete for.
type entriesRead struct {
	entries map[catalog.EntryKey]*catalog.Entry
	kinds   []string
	why     string
	// cost is in requests and bytes, for pacing.
	requests, bytes int
}

// readEntries never fails: a kind that could not be read is left out of kinds, and matters only if a spec needs it.
func (z *zone) readEntries(ctx context.Context, consistent bool) entriesRead {
	read := entriesRead{entries: map[catalog.EntryKey]*catalog.Entry{}, kinds: slices.Clone(catalog.EntryKinds)}
	type list struct{ kind, namespace string }
	var lists []list
	for _, kind := range catalog.EntryKinds {
		for _, namespace := range z.namespaces {
			if !z.version.before(kindSince[kind]) {
				lists = append(lists, list{kind, namespace})
			}
		}
	}
	var mu sync.Mutex
	_ = each(ctx, lists, func(ctx context.Context, l list) error {
		entries, a, err := z.readKind(ctx, l.kind, l.namespace, consistent)
		mu.Lock()
		defer mu.Unlock()
		read.requests, read.bytes = read.requests+1, read.bytes+a.bytes
		if says(err, unknownKind) || status(err) == http.StatusNotFound {
			return nil
		}
		if err != nil || a.filtered {
			read.kinds = slices.DeleteFunc(read.kinds, func(kind string) bool { return kind == l.kind })
			read.why = catalog.EntriesHidden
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

func (z *zone) readKind(ctx context.Context, kind, namespace string, consistent bool) (entries []*catalog.Entry, a answer, err error) {
	a, err = z.client.get(ctx, z.request("config/"+kind, namespace, consistent), whole(func(d *jx.Decoder) error {
		entries = nil
		return array(d, func(d *jx.Decoder) error {
			doc, err := d.Raw()
			if err != nil {
				return err
			}
			entry, err := catalog.ParseEntry(doc)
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
func (z *zone) entriesIndex(ctx context.Context, namespace string) (uint64, error) {
	a, err := z.client.get(ctx, z.request("config/proxy-defaults", namespace, false), ignoreBody)
	return a.index, err
}
