package jobspec

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// jobScope turns a raw job into expectations, for any allocation of it or for one. Files and live Nomad share it.
type jobScope struct {
	job       *RawJob
	name      string
	meta      metaIndex
	placement Placement
	left      allowance
}

type groupScope struct {
	*RawGroup
	meta  metaIndex
	ports portIndex
}

// Registration is one service that Nomad asks Consul for. The caller gives it an origin, a source and a count.
type Registration struct {
	*spec.Service
	RawGroup *RawGroup
	// RawTask is nil for a group's service.
	RawTask *RawTask
	// Optional is true where it is unknown whether, or how often, the service is registered in this Consul.
	Optional bool
	place
	gateway rawGateway
	// entryName is the service's name as Nomad's servers know it.
	entryName string
}

// IsLasting reports whether the service is registered for as long as its allocation runs.
func (r Registration) IsLasting() bool { return !r.Optional && !r.RawTask.isShortLived() }

func newJobScope(job *RawJob, at Placement) *jobScope {
	return &jobScope{job: job, name: cmp.Or(job.Name, job.ID), meta: indexMeta(job.Meta), placement: at, left: maxText}
}

// Registrations gives what one allocation of a group registers. It reports false if that comes to too much text.
func (j *RawJob) Registrations(group *RawGroup, at Placement) ([]Registration, bool) {
	scope := newJobScope(j, at)
	all := scope.registrations(group)
	return all, scope.left >= 0
}

// registrations canonicalises each service of a group, and only then derives its sidecar.
func (j *jobScope) registrations(group *RawGroup) []Registration {
	scope := &groupScope{RawGroup: group, meta: indexMeta(group.Meta), ports: indexPorts(group.Networks, j.placement.Ports)}
	env := &environment{jobScope: j, group: scope}
	var all []Registration
	group.eachService(func(task *RawTask, raw *rawService) {
		if raw.Provider == "nomad" {
			return
		}
		if task != env.task {
			env = &environment{
				jobScope: j, group: scope, task: task, taskMeta: indexMeta(task.Meta), ports: indexPorts(task.Resources.Networks, nil),
				templated: slices.Contains(task.Templates, rawTemplate{Envvars: true}),
			}
		}
		service := env.applyDefaults(*raw)
		parent := env.register(&service)
		all = append(all, parent)
		if service.Connect.SidecarService != nil {
			all = append(all, env.deriveSidecar(&service, parent))
		}
	})
	return all
}

// applyDefaults does what Nomad's servers do to a service. Done twice, it changes nothing more.
func (e *environment) applyDefaults(s rawService) rawService {
	task, base := "group", e.name+"-"+e.group.Name
	if e.task != nil {
		task = e.task.Name
		s.Name = cmp.Or(s.Name, base+"-"+task)
	}
	s.Name = e.left.interpolate(cmp.Or(s.Name, base), func(name string) (string, bool) {
		value, ok := map[string]string{"JOB": e.name, "TASKGROUP": e.group.Name, "TASK": task, "BASE": base + "-" + task}[name]
		return value, ok
	})
	switch gateway := s.Connect.Gateway; {
	case gateway.Ingress != nil:
		s.Kind = "ingress-gateway"
	case gateway.Terminating != nil:
		s.Kind, s.PortLabel = "terminating-gateway", cmp.Or(s.PortLabel, "connect-terminating-"+s.Name)
	case gateway.Mesh != nil:
		s.Kind = "mesh-gateway"
	}
	s.Weights = rawWeights{atLeastOne(s.Weights.Passing), atLeastOne(s.Weights.Warning)}
	return s
}

func atLeastOne(weight int) int {
	if weight == unknownNumber {
		return weight
	}
	return max(weight, 1)
}

// register does what a Nomad client does to a service.
func (e *environment) register(raw *rawService) Registration {
	name, label, owner := e.expand(raw.Name), e.expand(raw.PortLabel), "group-"+e.group.Name
	consul := e.group.Consul
	if e.task != nil {
		own := e.task.Consul
		owner = e.task.Name
		consul = rawConsul{cmp.Or(own.Namespace, consul.Namespace), cmp.Or(own.Partition, consul.Partition), cmp.Or(own.Cluster, consul.Cluster)}
	}
	id := catalog.NomadTaskPrefix + strings.Join([]string{cmp.Or(e.placement.ID, spec.Hole("alloc")), owner, name, label}, "-")
	e.left -= allowance(len(id))
	s := &spec.Service{
		Scope: catalog.Scope{Namespace: known(cmp.Or(consul.Namespace, e.job.ConsulNamespace)), Partition: known(consul.Partition)},
		Name:  spec.WithHoles(name), ID: new(spec.WithHoles(id)), Group: spec.WithHoles(e.group.Name).String(),
		Tags: e.tags(raw.Tags), Meta: toMeta(raw.Meta, e.expand),
	}
	s.Address, s.Port = asEndpoint(e.endpoint(label, raw.AddressMode, e.expand(raw.Address)))
	if !spec.HasHole(raw.Kind) {
		s.Kind = new(raw.Kind)
	}
	if !raw.Connect.nativeUnknown {
		s.Native = new(raw.Connect.Native)
	}
	if raw.Weights.Passing != unknownNumber && raw.Weights.Warning != unknownNumber {
		s.Weights = new(catalog.NewWeights(raw.Weights.Passing, raw.Weights.Warning))
	}
	for _, check := range raw.Checks {
		s.Checks = append(s.Checks, spec.Check{Name: new(spec.WithHoles(e.expand(cmp.Or(check.Name, `service: "`+raw.Name+`" check`))))})
	}
	if len(raw.CanaryTags) > 0 || len(raw.CanaryMeta) > 0 {
		s.Canary = &spec.Canary{Tags: s.Tags, Meta: s.Meta}
		if len(raw.CanaryTags) > 0 {
			s.Canary.Tags = e.tags(raw.CanaryTags)
		}
		if len(raw.CanaryMeta) > 0 {
			s.Canary.Meta = toMeta(raw.CanaryMeta, e.expand)
		}
	}
	if s.TagOverride = new(raw.EnableTagOverride); raw.overrideUnknown {
		s.TagOverride = nil
		setTags(s, nil)
	}
	s.Unset = e.unsetIn(s)
	otherCluster := func(name string) bool { return name != "" && name != "default" }
	optional := raw.maybe || spec.HasHole(raw.Provider) || otherCluster(raw.Cluster) || otherCluster(consul.Cluster)
	return Registration{
		Service: s, RawGroup: e.group.RawGroup, RawTask: e.task, Optional: optional, place: raw.place,
		gateway: raw.Connect.Gateway, entryName: raw.Name,
	}
}

// deriveSidecar does what a Consul agent does with the sidecar that Nomad attaches to a service.
func (e *environment) deriveSidecar(raw *rawService, parent Registration) Registration {
	sidecar, suffix := raw.Connect.SidecarService, spec.Literal(catalog.SidecarSuffix)
	s := &spec.Service{
		Scope: parent.Scope, Group: parent.Group, Parent: new(parent.Name),
		Name: spec.Concat(parent.Name, suffix), ID: new(spec.Concat(*parent.ID, suffix)),
		Tags: parent.Tags, Meta: parent.Meta,
		Kind: new(catalog.KindSidecar), Weights: &catalog.Weights{Passing: 1, Warning: 1},
	}
	if parent.Canary != nil {
		s.Canary = new(*parent.Canary)
	}
	if len(sidecar.Tags) > 0 {
		setTags(s, e.tags(sidecar.Tags))
	}
	if raw.EnableTagOverride || raw.overrideUnknown {
		// Nomad then keeps whatever tags it finds, on the sidecar too.
		setTags(s, nil)
	}
	if len(sidecar.Meta) > 0 {
		// Nomad does not interpolate a sidecar's own meta.
		if s.Meta = toMeta(sidecar.Meta, func(s string) string { return s }); s.Canary != nil {
			s.Canary.Meta = s.Meta
		}
	}
	s.Unset = e.unsetIn(s)
	ownLabel := "connect-proxy-" + raw.Name
	label := cmp.Or(sidecar.Port, ownLabel)
	s.Address, s.Port = asEndpoint(e.endpoint(e.expand(label), "host", ""))
	s.Proxy = e.proxy(raw, parent.Service)
	e.bindPort(s.Proxy, e.expand(label), label == ownLabel)
	s.Checks = []spec.Check{{Name: new(spec.Concat(spec.Literal("Connect Sidecar Aliasing "), *parent.ID))}}
	if !sidecar.DisableDefaultTCPCheck {
		s.Checks = append(s.Checks, spec.Check{Name: new(spec.Literal("Connect Sidecar Listening"))})
	}
	return Registration{Service: s, RawGroup: e.group.RawGroup, RawTask: e.task, Optional: parent.Optional || sidecar.maybe, place: sidecar.place}
}

func setTags(s *spec.Service, tags *spec.Tags) {
	if s.Tags = tags; s.Canary != nil {
		s.Canary.Tags = tags
	}
}

func asEndpoint(address string, port *int) (*spec.Pattern, *int) {
	if address == "" {
		return nil, port
	}
	return new(spec.WithHoles(address)), port
}

func (e *environment) tags(raw []string) *spec.Tags {
	tags := &spec.Tags{Ordered: true, Items: make([]spec.Pattern, 0, len(raw))}
	for _, tag := range raw {
		if tag == anyItems {
			tags.Open = true
		} else {
			tags.Items = append(tags.Items, spec.WithHoles(e.expand(tag)))
		}
	}
	return tags
}

func toMeta(raw map[string]string, expand func(string) string) spec.Meta {
	meta := spec.Meta{Closed: true, Values: make(map[string]spec.Pattern, len(raw))}
	for key, value := range raw {
		switch key = expand(key); {
		case spec.HasHole(key):
			meta.Closed = false
		case key != "external-source": // Nomad overwrites it.
			meta.Values[key] = spec.WithHoles(expand(value))
		}
	}
	return meta
}

// ClaimOnly keeps an expectation from judging anything, while it still accounts for its instances.
func ClaimOnly(s *spec.Service) {
	*s = spec.Service{
		Origin: s.Origin, Source: s.Source, Scope: s.Scope, Name: s.Name, ID: s.ID, Parent: s.Parent, Job: s.Job, Group: s.Group,
		Count: spec.Range{Max: spec.Unbounded},
	}
}
