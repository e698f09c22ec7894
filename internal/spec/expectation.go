// Package spec holds canonical expectations: what the catalog should hold, whichever kind of file says so.
// Each sub-package reads one kind into these types, with defaults applied, variables resolved and sidecars derived.
package spec

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/tree"
)

// Origin is the kind of spec. Each origin is held against the catalog by itself, so a service may be
// described by several.
type Origin string

// The origins.
const (
	Native     Origin = "spec"
	NomadFile  Origin = "nomad"
	NomadLive  Origin = "nomad-live"
	Terraform  Origin = "terraform"
	ConsulFile Origin = "consul"
	Kubernetes Origin = "kubernetes"
	// Wanted is a service that a live scheduler wants to run, and that none of its replicas is due to have registered.
	Wanted Origin = "wanted"
	// Payload is the body of a request to /v1/catalog/register.
	Payload Origin = "payload"
)

// IsLive reports whether the origin is a scheduler's own account of what it runs.
func (o Origin) IsLive() bool { return o == NomadLive || o == Wanted }

// Service expects instances of a service. A nil field is not checked.
type Service struct {
	Origin Origin
	Source finding.Source
	// Lines gives the line of a field ("tags", "meta.KEY", "port", "count"), where the source knows it.
	Lines map[string]int
	// Scope has empty parts where any will do.
	Scope catalog.Scope
	Name  Pattern

	// ID and Node narrow the instances that are meant. Expectations with the same name, ID and node are
	// alternatives; with a known ID and a node they name one instance, which must have one owner.
	ID   *Pattern
	Node string
	// Hosts are names of which one may be that of the node that the file is for. They choose between alternatives.
	Hosts []string
	// Count is the number of instances. With a Min of 0 the service is never missing.
	Count Range
	// MayPause is how long its instance may be absent while all is well.
	MayPause time.Duration

	Tags *Tags
	Meta Meta
	// Canary is what an instance may carry instead of Tags and Meta.
	Canary *Canary
	// DeploysCanaries is true if a deploy runs new instances beside the old ones until they are promoted.
	DeploysCanaries bool

	Port *int
	// Ports are the named ports. An empty map expects no more than one.
	Ports       map[string]int
	Address     *Pattern
	Kind        *string
	Weights     *catalog.Weights
	TagOverride *bool
	Native      *bool
	Proxy       *Proxy
	Checks      []Check
	// Roles is the number of passing instances that must carry each tag. Role tags are left out when tags are compared.
	Roles map[string]int
	// Healthy is the fewest instances that Consul must be willing to hand out.
	Healthy *Healthy

	// Unset names the variables in its name, tags and meta that Nomad does not set, and so registers as they are written.
	Unset []string
	// Parent is set on a derived sidecar, which is not reported missing or short along with its service.
	Parent *Pattern
	// Job is set for what a scheduler runs. The services of one job share one value.
	Job *Job
	// Group is the part of the job whose allocations each carry all its services.
	Group string
}

// SourceOf points at a field, or else at the nearest block around it whose line is known.
func (e *Service) SourceOf(field string) finding.Source {
	for field != "" && e.Lines[field] == 0 {
		field = field[:max(strings.LastIndexByte(field, '.'), 0)]
	}
	return finding.Source{File: e.Source.File, Line: cmp.Or(e.Lines[field], e.Source.Line)}
}

// Proxy is where a proxy is expected to send traffic. A nil field is not checked.
type Proxy struct {
	DestinationService, DestinationID *Pattern
	LocalAddress                      *Pattern
	LocalPort                         *int
	Mode                              *string
	// Upstreams are in any order. OpenUpstreams allows further ones, where some are unknown.
	Upstreams     []Upstream
	OpenUpstreams bool
	BindPort      *int
	// BindsOwnPort expects it to listen on the port that it is registered with.
	BindsOwnPort bool
	// Exposed holds paths as catalog.ExposedPath writes them.
	Exposed *Tags
}

// WithoutSettings expects only where the proxy sends traffic.
func (p Proxy) WithoutSettings() *Proxy {
	p.BindPort, p.BindsOwnPort, p.Exposed = nil, false, nil
	p.Upstreams = slices.Clone(p.Upstreams)
	for at := range p.Upstreams {
		p.Upstreams[at].Settings = Meta{}
	}
	return &p
}

// Upstream is a service that a proxy is expected to dial. An empty part expects Consul's default.
type Upstream struct {
	Name, LocalPort                              Pattern
	Type, Datacenter, Peer, Namespace, Partition Pattern
	// Settings are those of catalog.Upstream.
	Settings Meta
}

// Unbounded is the Max of a Range that has none.
const Unbounded = math.MaxInt32

// Range is a span of counts, both ends included.
type Range struct{ Min, Max int }

// AtLeastOne is the count of a service whose spec gives none.
var AtLeastOne = Range{Min: 1, Max: Unbounded}

// Tags is an expected list.
type Tags struct {
	Items []Pattern
	// Ordered is false where the source has no order.
	Ordered bool
	// Open allows further items, where part of the list is unknown.
	Open bool
}

// Meta is expected meta.
type Meta struct {
	Values map[string]Pattern
	// Closed means that the source declares all meta, so any key that no writer adds is drift.
	Closed bool
}

// RulesOut reports whether the source says that the key is not set.
func (m Meta) RulesOut(key string) bool {
	_, isDeclared := m.Values[key]
	return m.Closed && !isDeclared
}

// Canary is the tags and meta of an instance that is not yet promoted. Nil tags are not checked.
type Canary struct {
	Tags *Tags
	Meta Meta
}

// Check expects a health check on each instance. A nil field matches any.
type Check struct{ ID, Name *Pattern }

// Job is a scheduler's job.
type Job struct {
	Namespace, Name string
	Source          finding.Source
	// Datacenters are the globs of the Nomad datacenters in which a job file may run. None means all.
	Datacenters []string
	// Found marks a job that was come across in a folder, and so may be retired.
	Found bool
	// InTerraform marks a job that was read from Terraform's state or plan.
	InTerraform bool
	// Transient marks a batch, periodic or parameterized job, whose services come and go.
	Transient bool
	// MayRollOut marks a source that cannot tell which allocations are in mid-deploy.
	MayRollOut bool
}

// Key names the job in finding.Memory.
func (j *Job) Key() string { return j.Namespace + "/" + j.Name }

// Node expects a catalog node.
type Node struct {
	Origin  Origin
	Source  finding.Source
	Scope   catalog.Scope
	Name    string
	Address *Pattern
	Meta    Meta
}

// Entry expects a config entry. Its scope has empty parts where any will do.
type Entry struct {
	Origin Origin
	Source finding.Source
	*catalog.Entry
	configentry.Leeway
	// Writable is true if consul config write takes its file as it is.
	Writable bool
	// Job is set for the entry that Nomad writes for one of its gateways. It is expected only while that is registered.
	Job *Job
	// Document is the entry as it is written, where its lines are those of the file.
	Document *tree.Node
}

// SourceOf points at a path in the entry, or else at the nearest block around it that is written.
func (e *Entry) SourceOf(path string) finding.Source {
	return finding.Source{File: e.Source.File, Line: max(configentry.LineOf(e.Document, path), e.Source.Line)}
}

// Healthy is a number of instances or, if IsShare is set, a percentage of those that are wanted.
type Healthy struct {
	Least   int
	IsShare bool
}

// Of gives the number of instances, rounded up.
func (h Healthy) Of(wanted int) int {
	if h.IsShare {
		return (h.Least*wanted + 99) / 100
	}
	return h.Least
}
