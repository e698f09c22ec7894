package audit

import (
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

func (c *claim) absent() bool { return len(c.sites) > 0 && len(c.slots) == 0 && c.Count.Min > 0 }

// doubts gathers what seems absent but may be out of sight.
type doubts map[*catalog.Site][]string

func (p *pass) doubt(d doubts, key catalog.ServiceKey, sites ...*catalog.Site) {
	p.result.Coverage.Unknown[key] = true
	for _, z := range sites {
		d[z] = append(d[z], key.Name)
	}
}

func (p *pass) reportDoubts(d doubts, what string) {
	for at := range p.Snapshot.Coverage.Sites {
		site := &p.Snapshot.Coverage.Sites[at]
		switch subject := what + namesOrCount(d[site], "expected service"); {
		case len(d[site]) == 0 || site.Visibility == catalog.Unread:
		case site.Visibility == catalog.Unverifiable:
			p.hidden(site, subject, site.Why)
		default:
			p.unchecked(subject, "not in the part of "+siteLabel(site)+" that could be seen")
		}
	}
}

func missingService(p *pass, _ RuleSettings) (findings []finding.Finding) {
	running, absentNames := map[*spec.Job]bool{}, map[string]bool{}
	for _, c := range p.claims {
		if c.Job != nil && len(c.slots) > 0 && !running[c.Job] {
			running[c.Job], p.result.RunningJobs = true, append(p.result.RunningJobs, c.Job.Key())
		}
		if c.absent() {
			absentNames[c.Name.String()] = true
		}
	}
	unseen := doubts{}
	stopped := map[*spec.Job]int{}
	named := map[catalog.ServiceKey]int{}
	for _, c := range p.claims {
		if !c.absent() || c.Parent != nil && absentNames[c.Parent.String()] {
			continue
		}
		key := c.place()
		if sites := p.unsure(c); len(sites) > 0 {
			p.doubt(unseen, key, sites...)
			continue
		}
		f := finding.Finding{
			Scope: key.Scope, Service: key.Name, Count: c.Count.Min, Source: c.Source, Writer: writerOfOrigin(c.Origin),
			Expected: countValue(c.Count), Actual: catalog.Number(0),
			Message: "no instance is registered", Advice: startAdvice(c.Origin),
		}
		switch {
		case c.Job != nil && !running[c.Job]:
			if at, seen := stopped[c.Job]; seen {
				if names := &findings[at].Expected.List; !slices.Contains(*names, key.Name) {
					*names = append(*names, key.Name)
				}
				continue
			}
			stopped[c.Job] = len(findings)
			p.describeStoppedJob(&f, c.Job)
		case c.ID != nil && c.ID.Known() && (c.Node != "" || len(c.homes) > 0):
			at, seen := named[key]
			if !seen {
				at, named[key] = len(findings), len(findings)
				f.Count, f.Expected, f.Actual = 0, catalog.List(nil), catalog.Value{}
				findings = append(findings, f)
			}
			addAbsentInstance(&findings[at], c)
			continue
		case len(c.homes) > 0:
			f.Message = "the service is registered, but no instance of it comes from this spec"
		}
		findings = append(findings, f)
	}
	p.reportDoubts(unseen, "")
	return findings
}

func (p *pass) describeStoppedJob(f *finding.Finding, job *spec.Job) {
	f.Field, f.Source, f.Expected, f.Actual = "job", job.Source, catalog.List([]string{f.Service}), catalog.List(nil)
	f.Message = fmt.Sprintf("nothing of job %q is registered", job.Name)
	if job.Found && !p.Memory.Jobs[job.Key()] && !p.Settings.Exhaustive {
		f.Severity = finding.Info
		f.Message += "; it was never seen running, so it may be retired"
	}
}

func addAbsentInstance(f *finding.Finding, c *claim) {
	absent := finding.Instance{Node: c.Node, ID: c.ID.String()}
	if slices.Contains(f.Instances, absent) {
		return
	}
	if f.Count++; len(f.Instances) < finding.MaxInstances {
		f.Instances, f.Expected.List = append(f.Instances, absent), append(f.Expected.List, absent.ID)
	}
	f.Message = counted(f.Count, "declared instance") + " not registered"
}

func startAdvice(origin spec.Origin) string {
	const orSpec = ", or take it out of the spec if it is retired."
	switch origin {
	case spec.NomadFile, spec.NomadLive:
		return "See why it does not run or register (nomad job status)" + orSpec
	case spec.Terraform:
		return "Apply the Terraform configuration again" + orSpec
	case spec.ConsulFile:
		return "Put the definition on its agents and run consul reload" + orSpec
	default:
		return "Start the service or repair its registration" + orSpec
	}
}

func countValue(r spec.Range) catalog.Value {
	switch r.Max {
	case r.Min:
		return catalog.Number(r.Min)
	case spec.Unbounded:
		return catalog.Text(fmt.Sprintf("at least %d", r.Min))
	}
	return catalog.Text(fmt.Sprintf("%d to %d", r.Min, r.Max))
}

func instanceCount(p *pass, _ RuleSettings) (findings []finding.Finding) {
	unseen := doubts{}
	type tally struct {
		catalog.ServiceKey
		count int
	}
	miscounted := map[tally]bool{}
	for _, s := range p.services {
		for _, slot := range s.slots {
			e, n := slot.alternatives[0], len(slot.instances)
			if !slot.claimed || !slot.short() && n <= slot.count.Max {
				continue
			}
			// Services are sorted, so a sidecar comes after its service.
			miscounted[tally{s.ServiceKey, n}] = true
			if e.Parent != nil && miscounted[tally{catalog.ServiceKey{Scope: s.Scope, Name: e.Parent.String()}, n}] {
				continue
			}
			if slot.short() && !p.Snapshot.Coverage.SeesService(s.ServiceKey) {
				p.doubt(unseen, s.ServiceKey, p.Snapshot.Coverage.Site(s.Scope))
				continue
			}
			f := p.miscount(s, slot.instances, slot.count, e)
			if p.mayBeRollingOut(e) {
				p.allowRollout(instanceCountID, &f)
			}
			findings = append(findings, f)
		}
		if extra, declared := undeclared(s); len(extra) > 0 {
			f := p.miscount(s, s.instances, spec.Range{Min: declared, Max: declared}, s.expected[0])
			f.Instances, f.Message = p.about(extra...).Instances, counted(len(extra), "instance")+" beside those that the spec declares"
			findings = append(findings, f)
		}
	}
	p.reportDoubts(unseen, "the count of ")
	return findings
}

func (p *pass) miscount(s *service, instances []*catalog.Instance, want spec.Range, e *spec.Service) finding.Finding {
	f := finding.Finding{Scope: s.Scope, Service: s.Name, Writer: p.Snapshot.Writer(s.instances[0])}
	if len(instances) > 0 {
		f = p.about(instances...)
	}
	f.Field, f.Expected, f.Actual, f.Source = "count", countValue(want), catalog.Number(len(instances)), sourceOf(e, "count")
	f.Message = fmt.Sprintf("%s registered, expected %s", counted(len(instances), "instance"), f.Expected.Text)
	f.Advice = "Find the instances that stopped or failed to register, or update the count in the spec."
	if len(instances) > want.Max {
		f.Advice = "Deregister the instances that are left over, or update the count in the spec."
	}
	return f
}

// undeclared gives the instances beside those that the specs name, where they name every one.
func undeclared(s *service) (extra []*catalog.Instance, declared int) {
	if len(s.expected) == 0 || slices.ContainsFunc(s.expected, func(e *spec.Service) bool { return !namesOneInstance(e) }) {
		return nil, 0
	}
	taken := map[*catalog.Instance]bool{}
	for _, slot := range s.slots {
		if !slot.claimed {
			return nil, 0 // It may be the absent one under another ID, which missing-service reports.
		}
		for _, i := range slot.instances {
			taken[i] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.instances), func(i *catalog.Instance) bool { return taken[i] }), len(taken)
}

func unexpectedService(p *pass, settings RuleSettings) (findings []finding.Finding) {
	// A spec that could not be read may be the one that names it.
	if !p.Specs.Given() || len(p.Specs.Errors) > 0 {
		return nil
	}
	for _, s := range p.services {
		if len(s.expected) > 0 || !slices.ContainsFunc(s.instances, p.needsSpec) {
			continue
		}
		f := p.about(s.instances...)
		f.Actual, f.Message = catalog.Number(len(s.instances)), "no spec names this service"
		f.Advice = "Add it to a spec (auditor init prints one), or deregister it."
		if settings.Severity == 0 && (p.Specs.Exhaustive || p.Settings.Exhaustive) {
			f.Severity = finding.Warning
		}
		findings = append(findings, f)
	}
	p.noteUnreadableJobs()
	return findings
}

// needsSpec is false for Consul's and Nomad's own instances, and for those that live Nomad answers for.
func (p *pass) needsSpec(i *catalog.Instance) bool {
	return !i.IsPlatform() && (p.Specs.Allocations == nil || catalog.AllocationID(i.ID) == "")
}

// noteUnreadableJobs keeps the findings of services open whose jobs the Nomad token cannot read.
func (p *pass) noteUnreadableJobs() {
	if p.Specs.Allocations == nil {
		return
	}
	var names []string
	for _, s := range p.services {
		if slices.ContainsFunc(s.instances, func(i *catalog.Instance) bool {
			id := catalog.AllocationID(i.ID)
			allocation, listed := p.Specs.Allocations.ByID[id]
			return allocation.Unreadable || id != "" && !listed && !p.Specs.Allocations.All
		}) {
			p.result.Coverage.Unknown[s.ServiceKey], names = true, append(names, s.Name)
		}
	}
	if len(names) > 0 {
		p.unchecked(namesOrCount(names, "Nomad service"), "the Nomad token cannot read their jobs")
	}
}
