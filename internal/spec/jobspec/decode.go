package jobspec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"consul-auditor/internal/spec"
)

// decoder fills the raw types from HCL. It evaluates only what services depend on.
type decoder struct {
	*evaluator
	expanded int
	// interpolates is true once some text has a ${...} for run time. Only then are meta and env needed.
	interpolates bool
	ifNeeded     []func()
}

func hasPlaceholder(s string) bool { return strings.Contains(s, "${") }

func (d *decoder) seen(s string) string {
	d.interpolates = d.interpolates || hasPlaceholder(s)
	return s
}

// later reads something that services may not depend on. A fault in it leaves it unknown, and is no error.
func (b block) later(name string) map[string]string {
	into := map[string]string{}
	b.ifNeeded = append(b.ifNeeded, func() {
		for key, value := range b.mapping(name, nil) {
			if into[key] = value; templateIn(value) != "" {
				into[key] = spec.Hole(key)
			}
		}
	})
	return into
}

func readHCL(file *spec.File, set *spec.Set) ([]*RawJob, error) {
	body, err := parseJob(file)
	if err != nil {
		return nil, err
	}
	d := &decoder{evaluator: &evaluator{file: file, set: set, text: file.Text}}
	blocks := block{decoder: d, body: body}.children("job")
	if len(blocks) == 0 {
		return nil, spec.ErrOtherKind
	}
	if !hasJobExtension(file.Path) && !slices.ContainsFunc(blocks[0].body.Blocks, holdsTasks) {
		return nil, spec.ErrOtherKind
	}
	if err := d.declare(body); err != nil {
		return nil, err
	}
	var jobs []*RawJob
	for _, b := range blocks {
		jobs = append(jobs, b.job())
	}
	if d.interpolates {
		for _, read := range d.ifNeeded {
			_ = d.catch(read)
		}
	}
	switch {
	case d.refusal != nil:
		return nil, file.Errorf(lineAt(file.Text, d.refusal.offset), "%s", d.refusal.message)
	case d.fault != nil:
		return nil, faultAt(file, d.fault.offset, d.fault.message)
	}
	return jobs, nil
}

func holdsTasks(b *hclsyntax.Block) bool {
	return b.Type == "group" || b.Type == "task" || b.Type == "dynamic"
}

// declaresServices looks ahead without evaluating anything.
func declaresServices(body *hclsyntax.Body) bool {
	return slices.ContainsFunc(body.Blocks, func(b *hclsyntax.Block) bool {
		kind := b.Type
		if kind == "dynamic" && len(b.Labels) > 0 {
			kind = b.Labels[0]
		}
		switch kind {
		case "group", "task", "content":
			return declaresServices(b.Body)
		}
		return kind == "service"
	})
}

func (b block) job() *RawJob {
	job := &RawJob{ID: b.label, line: b.line}
	if !declaresServices(b.body) {
		return job
	}
	// Only a tool that renders the file can fill a ${...} in these.
	static := func(name string) string {
		return new(allowance(maxText)).interpolate(b.text(name), func(name string) (string, bool) { return spec.Hole(name), true })
	}
	job.ID, job.Name = cmp.Or(static("id"), b.label), cmp.Or(static("name"), b.label)
	job.Type, job.Update = static("type"), b.update()
	_ = b.catch(func() { job.Namespace, job.Region = static("namespace"), static("region") })
	_ = b.catch(func() { job.Datacenters = b.texts("datacenters") })
	job.Periodic, job.ParameterizedJob, job.Multiregion = b.present("periodic"), b.present("parameterized"), b.present("multiregion")
	job.Meta = b.later("meta")
	for _, task := range b.children("task") {
		job.TaskGroups = append(job.TaskGroups, RawGroup{Name: task.label, Tasks: []RawTask{task.task()}})
	}
	for _, group := range b.children("group") {
		if declaresServices(group.body) {
			job.TaskGroups = append(job.TaskGroups, group.group())
		}
	}
	return job
}

func (b block) update() *rawUpdate {
	update, _ := b.child("update")
	return &rawUpdate{Canary: update.number("canary")}
}

func (b block) consul() rawConsul {
	consul, _ := b.child("consul")
	if b.unsure(consul) {
		return rawConsul{Namespace: spec.Hole("namespace")}
	}
	static := func(name string) string {
		if text := consul.text(name); !hasPlaceholder(text) {
			return text
		}
		return spec.Hole(name)
	}
	return rawConsul{Namespace: static("namespace"), Partition: static("partition"), Cluster: static("cluster")}
}

func (b block) group() RawGroup {
	group := RawGroup{
		Name: b.label, Count: b.number("count"), Update: b.update(), Consul: b.consul(), Networks: b.networks(),
		Meta: b.later("meta"), Services: b.services(), countLine: b.place("count").lines["count"],
	}
	if scaling, ok := b.child("scaling"); ok {
		group.Scaling = &rawScaling{Min: scaling.number("min"), Max: scaling.number("max")}
	} else if valueOr(group.Count, 0) == unknownNumber {
		b.noteUnchecked("count", b.body.Attributes["count"].SrcRange, "its value is unknown")
	}
	for _, task := range b.children("task") {
		if declaresServices(task.body) {
			group.Tasks = append(group.Tasks, task.task())
		}
	}
	return group
}

// networks leaves a port unknown where its block has a fault.
func (b block) networks() []rawNetwork {
	var ports []RawPort
	maybeMore := false
	caught := b.catch(func() {
		for _, network := range b.children("network") {
			for _, port := range network.children("port") {
				if b.unsure(port) {
					maybeMore = true
				} else {
					ports = append(ports, RawPort{Label: port.label, Value: valueOr(port.number("static"), 0), To: valueOr(port.number("to"), 0)})
				}
			}
		}
	})
	return []rawNetwork{{ReservedPorts: ports, maybeMore: maybeMore || caught != nil}}
}

func (b block) task() RawTask {
	task := RawTask{
		Name: b.label, Consul: b.consul(), Services: b.services(),
		Meta: b.later("meta"), Env: b.later("env"),
	}
	if lifecycle, ok := b.child("lifecycle"); ok {
		sidecar, _ := lifecycle.flag("sidecar")
		task.Lifecycle = &rawLifecycle{Hook: lifecycle.text("hook"), Sidecar: sidecar}
	}
	_ = b.catch(func() {
		config, isBlock := b.child("config")
		if task.Driver = b.text("driver"); !isBlock && task.Driver == "docker" {
			task.Driver = spec.Hole("driver")
		}
		task.Config = rawDriverConfig{loose(config.text("network_mode")), loose(config.text("advertise_ipv6_address"))}
		resources, _ := b.child("resources")
		task.Resources.Networks = resources.networks()
		// A template block is not expanded: its for_each may be large, and only its env flag matters.
		for _, child := range b.body.Blocks {
			if child.Type == "template" {
				setsEnv, isKnown := block{decoder: b.decoder, body: child.Body, scope: b.scope}.flag("env")
				task.Templates = append(task.Templates, rawTemplate{Envvars: setsEnv || !isKnown})
			} else if child.Type == "dynamic" && slices.Contains(child.Labels, "template") {
				task.Templates = append(task.Templates, rawTemplate{Envvars: true})
			}
		}
	})
	return task
}

func (b block) services() (services []rawService) {
	for _, service := range b.children("service") {
		if provider := service.text("provider"); provider != "nomad" {
			s := service.service()
			if s.Provider = provider; hasPlaceholder(provider) {
				s.maybe = true
			}
			services = append(services, s)
		}
	}
	return services
}

func (b block) service() rawService {
	at := b.place("tags", "port", "address")
	override, isKnown := b.flag("enable_tag_override")
	s := rawService{
		Name: b.text("name"), PortLabel: b.text("port"), Address: b.text("address"), AddressMode: b.text("address_mode"),
		Cluster: b.text("cluster"), Kind: b.text("kind"),
		Tags: b.texts("tags"), CanaryTags: b.texts("canary_tags"), Meta: b.mapping("meta", at.lines), CanaryMeta: b.mapping("canary_meta", nil),
		EnableTagOverride: override, overrideUnknown: !isKnown, maybe: b.maybe(), place: at,
	}
	if weights, ok := b.child("weights"); b.unsure(weights) {
		s.Weights.Passing = unknownNumber
	} else if ok {
		s.Weights, at.lines["weights"] = rawWeights{valueOr(weights.number("passing"), 0), valueOr(weights.number("warning"), 0)}, weights.line
	}
	mayExposeMore := false
	for _, check := range b.children("check") {
		if !b.unsure(check) {
			s.Checks = append(s.Checks, rawCheck{Name: check.text("name"), exposedPath: check.exposedPath()})
		} else {
			mayExposeMore = true
		}
	}
	connect, _ := b.child("connect")
	native, nativeIsKnown := connect.flag("native")
	s.Connect = rawConnect{Native: native, nativeUnknown: !nativeIsKnown || b.unsure(connect)}
	if sidecar, ok := connect.child("sidecar_service"); ok {
		s.Connect.SidecarService = sidecar.sidecar()
		expose := &s.Connect.SidecarService.Proxy.Expose
		expose.maybeMore = expose.maybeMore || mayExposeMore
	}
	if gateway, ok := connect.child("gateway"); b.unsure(gateway) {
		s.Kind, s.PortLabel = spec.Hole("kind"), cmp.Or(s.PortLabel, spec.Hole("port"))
	} else if ok {
		s.Connect.Gateway = gateway.gateway()
		at.lines["gateway"] = gateway.line
	}
	return s
}
