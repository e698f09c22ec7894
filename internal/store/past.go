package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/snapshot"
)

// ErrBeforeHistory refuses a time of which the file says nothing.
var ErrBeforeHistory = errors.New("the catalog of that time is not recorded")

// CatalogAt gives the catalog as it was at a time or, if that is zero, when it was last read. The name of a service,
// in any case, narrows it to that service's instances, their nodes and the config entries of that name.
func (s *Store) CatalogAt(ctx context.Context, at time.Time, service string) (*snapshot.Catalog, error) {
	past := &snapshot.Catalog{
		Snapshot: catalog.NewSnapshot(at.UTC()), Service: service, Recorded: true, MaskKey: secret.New(s.key, nil, nil).KeyID(),
	}
	var refusal error
	err := s.read(ctx, func(t *tx) {
		sites := readSiteHistories(t)
		if at.IsZero() {
			past.Time = sites.lastRead().time()
		}
		refusal = sites.refuse(past.Time)
		if refusal != nil {
			return
		}
		var versionsFrom instant
		t.get(`SELECT versions_from FROM file`, nil, &versionsFrom)
		r := pastReader{t: t, past: past, at: instantOf(past.Time), sites: sites}
		if !at.IsZero() {
			r.at = max(r.at, versionsFrom)
		}
		r.read()
		if r.at > instantOf(past.Time) {
			r.undoJournal()
		}
		r.noteDoubts(at.IsZero())
	})
	if err = errors.Join(err, refusal); err != nil {
		return nil, err
	}
	return past, nil
}

// siteHistory is a stored site, with the first time for which its catalog is known.
type siteHistory struct {
	*siteRecord
	begins instant
}

type siteHistories []siteHistory

func readSiteHistories(t *tx) siteHistories {
	var sites siteHistories
	var record siteRecord
	var firstInterval instant
	dropped := droppedUntil(t)
	t.each(`SELECT body,
			coalesce((SELECT min(began) FROM intervals AS i WHERE i.history = s.history AND i.datacenter = s.datacenter AND i.partition = s.partition), 0)
		FROM sites AS s WHERE history = $history ORDER BY datacenter, partition`, nil, list(asJSON(&record), &firstInterval), func() {
		begins := max(record.FirstRead, firstInterval, dropped)
		sites = append(sites, siteHistory{new(record), min(begins, record.lastRead())})
	})
	return sites
}

func (sites siteHistories) lastRead() instant {
	var last instant
	for _, site := range sites {
		last = max(last, site.lastRead())
	}
	return last
}

func (sites siteHistories) refuse(at time.Time) error {
	if len(sites) == 0 {
		return fmt.Errorf("%w: no run has read Consul yet", ErrBeforeHistory)
	}
	begins := sites[0].begins
	for _, site := range sites {
		begins = min(begins, site.begins)
	}
	if instantOf(at) >= begins {
		return nil
	}
	// Rounded up, the time in the message is one that works.
	first := begins.time().Add(time.Second - 1).Truncate(time.Second)
	return fmt.Errorf("%w: history begins at %s", ErrBeforeHistory, first.Format(time.RFC3339))
}

// pastReader puts together the versions that held at one time.
type pastReader struct {
	t     *tx
	past  *snapshot.Catalog
	at    instant
	sites siteHistories
}

func (r *pastReader) read() {
	for _, site := range r.sites {
		if site.begins <= instantOf(r.past.Time) {
			r.past.Coverage.Sites = append(r.past.Coverage.Sites, r.coverageOf(site))
		}
	}
	if r.past.Service == "" {
		eachObject(r.t, ` WHERE history = $history AND oldest <= ?`, list(r.at), r.add)
		eachVersion(r.t, `versions INDEXED BY versions_ended CROSS JOIN versioned ON object = id 
			WHERE history = $history AND versions.ended > ?1 AND began <= ?1`,
			list(r.at), r.addVersion)
	} else {
		r.readNamed()
		r.readNodes()
	}
	for _, instances := range r.past.Services {
		slices.SortFunc(instances, catalog.CompareInstances)
	}
}

func (r *pastReader) coverageOf(site siteHistory) catalog.Site {
	then := *site.siteRecord
	eachVersionOf(r.t, objectKey{Scope: then.site().Scope(), kind: kindSite}, r.at, r.at, func(v *version) {
		then.Visibility = v.view.Visibility
		then.EntryKinds = v.view.EntryKinds
	})
	then.Namespaces = site.namespaces()
	return *then.site()
}

// namespaces lists those that any audit reads, or nothing for all.
func (site siteHistory) namespaces() []string {
	var names []string
	for name := range site.Seen[kindService] {
		if name == everyNamespace {
			return nil
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func (r *pastReader) readNamed() {
	for _, key := range keysNamed(r.t, r.past.Service) {
		r.readObject(key)
	}
}

// keysNamed lists the services and config entries that have, or had, a name in any case.
func keysNamed(t *tx, name string) []objectKey {
	isNamed := `name = ?1 COLLATE NOCASE`
	if !isASCII(name) {
		isNamed = `lowered(name) = lowered(?1)`
	}
	named := ` WHERE history = $history AND ` + isNamed + ` AND kind NOT IN (?2, ?3)`
	var keys []objectKey
	var key objectKey
	t.each(`SELECT `+keyColumns+` FROM objects INDEXED BY objects_fingerprints`+named+` UNION SELECT `+keyColumns+` FROM versioned`+named,
		list(name, kindNode, kindSite), key.places(), func() { keys = append(keys, key) })
	return keys
}

// readNodes reads those of the instances so far.
func (r *pastReader) readNodes() {
	asked := map[catalog.NodeKey]bool{}
	for _, instances := range r.past.Services {
		for _, i := range instances {
			if node := i.NodeKey(); !asked[node] && r.past.Nodes[node] == nil {
				asked[node] = true
				r.readObject(objectKey{node.Scope(), kindNode, node.Name})
			}
		}
	}
}

func (r *pastReader) readObject(key objectKey) {
	eachObject(r.t, whereObject, key.columns(), r.add)
	eachVersionOf(r.t, key, r.at, r.at, r.addVersion)
}

func (r *pastReader) addVersion(v *version) { r.add(&v.storedRow) }

// add takes those of a row's records that had begun.
func (r *pastReader) add(o *storedRow) {
	if r.past.Coverage.Site(o.Site()) == nil {
		return
	}
	if o.node != nil && o.node.Since <= r.at {
		r.past.Nodes[o.objectKey.node()] = o.node.node(o.objectKey.node())
	}
	if o.entry != nil && o.entry.Since <= r.at {
		r.past.Entries[o.objectKey.entry()] = o.entry.entry(o.objectKey.entry())
	}
	begun := slices.DeleteFunc(o.instances, func(i instanceRecord) bool { return i.Since > r.at })
	if key := o.service(); len(begun) > 0 {
		r.past.Services[key] = append(r.past.Services[key], instancesOf(key, begun)...)
	}
}
