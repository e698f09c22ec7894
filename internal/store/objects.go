package store

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"consul-auditor/internal/catalog"
)

// Any other kind of object is a kind of config entry.
const (
	kindNode    = "node"
	kindService = "service"
	// kindSite is among the versions only.
	kindSite = "site"
)

const whereObject = ` WHERE history = $history AND datacenter = ? AND partition = ? AND namespace = ? AND kind = ? AND name = ?`

// objectKey names a row of the stored catalog: a node, a service with its instances, or a config entry.
type objectKey struct {
	catalog.Scope
	kind, name string
}

func (k objectKey) columns() []any {
	return list(k.Datacenter, k.Partition, k.Namespace, k.kind, k.name)
}

func (k objectKey) node() catalog.NodeKey {
	return catalog.NodeKey{Datacenter: k.Datacenter, Partition: k.Partition, Name: k.name}
}
func (k objectKey) service() catalog.ServiceKey {
	return catalog.ServiceKey{Scope: k.Scope, Name: k.name}
}
func (k objectKey) entry() catalog.EntryKey {
	return catalog.EntryKey{Scope: k.Scope, Kind: k.kind, Name: k.name}
}

// compare orders objects as catalog.Diff does: nodes, services, then config entries.
func (k objectKey) compare(o objectKey) int {
	rank := func(kind string) int { return -slices.Index([]string{kindService, kindNode}, kind) }
	return cmp.Or(rank(k.kind)-rank(o.kind), k.Compare(o.Scope), strings.Compare(k.kind, o.kind), strings.Compare(k.name, o.name))
}

func (k objectKey) readIn(c catalog.Coverage) bool {
	if k.kind == kindNode || k.kind == kindService {
		return c.Read(k.Scope)
	}
	return c.SeesEntries(k.Scope, k.kind)
}

// storedCatalog is the file's catalog without its bodies.
type storedCatalog struct {
	sites   map[catalog.Scope]*siteRecord
	objects map[objectKey]*storedObject
	// round numbers the calls of compare.
	round int
}

type storedObject struct {
	fingerprint int64
	// instances is a list that is known to have this fingerprint.
	instances []*catalog.Instance
	// round is the last one that met the object in a snapshot.
	round int
}

// difference is an object that the file and a snapshot do not agree on.
type difference struct {
	objectKey
	stored, live bool
	fingerprint  int64
}

func (s *Store) storedCatalog(t *tx) *storedCatalog {
	if s.cache.catalog != nil {
		return s.cache.catalog
	}
	c := &storedCatalog{sites: map[catalog.Scope]*siteRecord{}, objects: map[objectKey]*storedObject{}}
	s.cache.catalog = c
	var record siteRecord
	var savedAt instant
	t.each(`SELECT body, saved_at FROM sites WHERE history = $history`, nil, list(asJSON(&record), &savedAt), func() {
		record.savedAt = savedAt
		c.sites[record.site().Scope()] = new(record)
	})
	var key objectKey
	var fingerprint int64
	t.each(`SELECT datacenter, partition, namespace, kind, name, fingerprint FROM objects INDEXED BY objects_fingerprints WHERE history = $history`, nil,
		list(&key.Datacenter, &key.Partition, &key.Namespace, &key.kind, &key.name, &fingerprint),
		func() { c.objects[key] = &storedObject{fingerprint: fingerprint} })
	return c
}

// distrust makes every object of the site differ from any snapshot.
func (c *storedCatalog) distrust(site catalog.Scope) {
	for key, object := range c.objects {
		if key.Site() == site {
			*object = storedObject{}
		}
	}
}

// compare lists, in order, what differs among the objects that the snapshot read.
func (c *storedCatalog) compare(snap *catalog.Snapshot) []difference {
	c.round++
	var differences []difference
	var hash fingerprinter
	meet := func(key objectKey, instances []*catalog.Instance, fingerprint func() int64) {
		if !key.readIn(snap.Coverage) {
			return
		}
		object := c.objects[key]
		if object == nil {
			differences = append(differences, difference{key, false, true, fingerprint()})
			return
		}
		object.round = c.round
		if instances != nil && catalog.SameList(instances, object.instances) {
			return
		}
		if live := fingerprint(); live != object.fingerprint {
			differences = append(differences, difference{key, true, true, live})
			return
		}
		object.instances = instances
	}
	for key, node := range snap.Nodes {
		meet(objectKey{key.Scope(), kindNode, key.Name}, nil, func() int64 { return hash.node(node) })
	}
	for key, instances := range snap.Services {
		meet(objectKey{key.Scope, kindService, key.Name}, instances, func() int64 { return hash.service(instances) })
	}
	for key, entry := range snap.Entries {
		meet(objectKey{key.Scope, key.Kind, key.Name}, nil, func() int64 { return hash.add(entry.Indexes).sum() })
	}
	for key, object := range c.objects {
		if object.round != c.round && key.readIn(snap.Coverage) && absenceIsReal(snap.Coverage, key.Scope) {
			differences = append(differences, difference{objectKey: key, stored: true})
		}
	}
	slices.SortFunc(differences, func(a, b difference) int { return a.compare(b.objectKey) })
	return differences
}

// absenceIsReal reports whether what a snapshot lacks in the scope has gone from view, and did not merely fail to be read.
func absenceIsReal(c catalog.Coverage, scope catalog.Scope) bool {
	return c.Read(scope) && c.Site(scope).Visibility != catalog.Partial
}

// fingerprinter digests names, indexes and health: never a value, which might be a secret.
type fingerprinter struct{ buffer []byte }

func (f *fingerprinter) add(indexes catalog.Indexes, texts ...string) *fingerprinter {
	f.buffer = binary.AppendUvarint(binary.AppendUvarint(f.buffer, indexes.Create), indexes.Modify)
	for _, text := range texts {
		f.buffer = append(append(f.buffer, text...), 0)
	}
	return f
}

func (f *fingerprinter) sum() int64 {
	sum := xxhash.Sum64(f.buffer)
	f.buffer = f.buffer[:0]
	return int64(sum)
}

func (f *fingerprinter) node(n *catalog.Node) int64 {
	return f.add(n.Indexes, string(n.Health()), strconv.FormatBool(n.HasAgent())).sum()
}

func (f *fingerprinter) service(instances []*catalog.Instance) int64 {
	for _, i := range instances {
		f.add(i.Indexes, i.Node, i.ID, string(i.Health()))
	}
	return f.sum()
}
