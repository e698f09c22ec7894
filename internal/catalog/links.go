package catalog

import "slices"

// Links is what Consul says, beside the catalog, of whether the mesh's traffic gets through. Snapshot files hold it as it is.
type Links struct {
	Sites   []SiteLinks `json:"sites"`
	Answers []Answer    `json:"answers,omitempty"`
}

// SiteLinks is the part of Links that is about one site.
type SiteLinks struct {
	Site Scope `json:"site"`
	// DefaultIntention is "allow" or "deny", or empty if it is not known.
	DefaultIntention string    `json:"default_intention,omitempty"`
	Peerings         []Peering `json:"peerings,omitempty"`
	// PeeringsUnread says why the peerings are not known.
	PeeringsUnread string `json:"peerings_unread,omitempty"`
	// Primary is the datacenter from which this one copies its config entries, if it is known to.
	Primary string `json:"primary,omitempty"`
	// Behind names, as KIND/NAME, the entries that differ from the primary's. BehindUnread says why they could not all be compared.
	Behind       []string `json:"behind,omitempty"`
	BehindUnread string   `json:"behind_unread,omitempty"`
}

// Peering is a link to another cluster.
type Peering struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Imported names what the peer exports to this cluster, in lower case, whether or not it has such a service.
	Imported []string `json:"imported,omitempty"`
}

// The states of a peering that was established.
const (
	PeeringActive     = "ACTIVE"
	PeeringFailing    = "FAILING"
	PeeringTerminated = "TERMINATED"
)

// IsBroken reports a peering that worked, and does not now.
func (p *Peering) IsBroken() bool { return p.State == PeeringFailing || p.State == PeeringTerminated }

// Withholds reports whether the peer is known to export other services, and not this one.
func (p *Peering) Withholds(service string) bool {
	return len(p.Imported) > 0 && !slices.Contains(p.Imported, service)
}

// MeshLookup is a question that the catalog does not answer.
type MeshLookup struct {
	Kind LookupKind `json:"kind"`
	Scope
	// Name is that of a service or a prepared query.
	Name string `json:"name,omitempty"`
	Peer string `json:"peer,omitempty"`
}

// LookupKind says what is asked for.
type LookupKind string

// The kinds of lookup.
const (
	// LookupImport asks for the proxies that a peer offers for a service.
	LookupImport LookupKind = "import"
	// LookupQuery runs a prepared query for the mesh.
	LookupQuery LookupKind = "query"
	// LookupDatacenter asks whether a datacenter answers.
	LookupDatacenter LookupKind = "datacenter"
)

// UpstreamQuery is the type of an upstream that names a prepared query.
const UpstreamQuery = "prepared_query"

// Answer is what a lookup gave.
type Answer struct {
	MeshLookup
	Result LookupResult `json:"result"`
	// Service is the one that a prepared query leads to, if that is known and is in the query's own scope.
	Service string `json:"service,omitempty"`
}

// LookupResult is empty for a lookup that was not made, or that failed.
type LookupResult string

// The results.
const (
	Found LookupResult = "found"
	// FoundEmpty is that of a service or query with no instance to hand out.
	FoundEmpty LookupResult = "empty"
	// NotFound is that of a query that does not exist, or a datacenter to which there is no path.
	NotFound LookupResult = "absent"
)

// Of gives the links of a scope's site, or nil. The links may be nil.
func (l *Links) Of(scope Scope) *SiteLinks {
	if l == nil {
		return nil
	}
	for at := range l.Sites {
		if l.Sites[at].Site == scope.Site() {
			return &l.Sites[at]
		}
	}
	return nil
}

// KnowsPeerings reports whether the list is whole. The links may be nil.
func (s *SiteLinks) KnowsPeerings() bool { return s != nil && s.PeeringsUnread == "" }

// Peering gives that of a name, or nil.
func (s *SiteLinks) Peering(name string) *Peering {
	for at := range s.Peerings {
		if s.Peerings[at].Name == name {
			return &s.Peerings[at]
		}
	}
	return nil
}
