package workload

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
)

// Intent is what the schedulers want of one service: the groups that register it. With none, they say nothing.
type Intent []*Group

// IsKnown reports whether a scheduler has a group that registers the service.
func (intent Intent) IsKnown() bool { return len(intent) > 0 }

// Wanted counts the replicas that are wanted.
func (intent Intent) Wanted() (wanted int) {
	for _, g := range intent {
		wanted += g.Wanted
	}
	return wanted
}

// IsStopped reports whether it was stopped, or scaled to zero, on purpose.
func (intent Intent) IsStopped() bool { return intent.IsKnown() && intent.Wanted() == 0 }

// IsRollingOut reports a deploy that is under way.
func (intent Intent) IsRollingOut() bool {
	return slices.ContainsFunc(intent, func(g *Group) bool { return g.RollingOut })
}

// SpansDatacenters reports replicas that may register in several of Consul's datacenters, so that none need have them all.
func (intent Intent) SpansDatacenters() bool {
	return slices.ContainsFunc(intent, func(g *Group) bool { return len(g.Datacenters) > 1 })
}

// IsShrinking reports a replica that has been told to stop, and has not ended yet.
func (intent Intent) IsShrinking() bool {
	return slices.ContainsFunc(intent, func(g *Group) bool {
		return slices.ContainsFunc(g.Replicas, func(r *Replica) bool { return r.Stopping && !r.Ended })
	})
}

// Unplaced gives a scheduler's reason for not placing a replica that is wanted, or "".
func (intent Intent) Unplaced() string {
	for _, g := range intent {
		if g.Wanted > 0 && g.Unplaced != "" {
			return g.Unplaced
		}
	}
	return ""
}

// groupIndex holds the groups that can register in what is audited.
type groupIndex struct {
	// byService is by a name in lower case. withPatterns are the groups with a name that is partly unknown.
	byService    map[string]Intent
	withPatterns Intent
	// byJob is by the name of a Nomad job, whichever its namespace or datacenter.
	byJob map[string]Intent
	// wanted are the expectations that the groups add, and wantedBy says whose each is.
	wanted   []*spec.Service
	wantedBy map[*spec.Service]*Group
}

func (x *Index) indexGroups(views []*View) {
	x.groups = groupIndex{byService: map[string]Intent{}, byJob: map[string]Intent{}, wantedBy: map[*spec.Service]*Group{}}
	clusterSites := x.ClusterSites()
	for _, view := range views {
		for _, g := range view.Groups {
			if g.Job != nil {
				x.groups.byJob[g.Job.Name] = append(x.groups.byJob[g.Job.Name], g)
			}
			switch {
			case view.Scheduler == Nomad && x.isAudited(g.Datacenters):
				x.groups.add(g)
			// A pod's namespace in Consul is not known, so it must be looked for in all.
			case view.Scheduler == Kubernetes && len(clusterSites) > 0 && len(clusterSites[0].Namespaces) == 0:
				x.groups.add(g)
			}
		}
	}
}

func (x *Index) isAudited(datacenters []string) bool {
	isAmongThem := func(site catalog.Site) bool { return slices.Contains(datacenters, site.Datacenter) }
	return len(datacenters) == 0 || slices.ContainsFunc(x.snapshot.Coverage.Sites, isAmongThem)
}

func (index *groupIndex) add(g *Group) {
	for _, service := range g.Services {
		name := strings.ToLower(service.Name.String())
		switch {
		case service.Name.Known() && !slices.Contains(index.byService[name], g):
			index.byService[name] = append(index.byService[name], g)
		case !service.Name.Known() && !slices.Contains(index.withPatterns, g):
			index.withPatterns = append(index.withPatterns, g)
		}
	}
	if g.Wanted == 0 {
		return
	}
	for _, s := range g.Unattended {
		wanted := &spec.Service{
			Origin: spec.Wanted, Source: s.Source, Scope: s.Scope, Name: s.Name, ID: s.ID, Parent: s.Parent, Job: s.Job, Group: s.Group,
			Count: spec.AtLeastOne,
		}
		index.wanted = append(index.wanted, wanted)
		index.wantedBy[wanted] = g
	}
}

// Wanted expects each service that is wanted, and that no replica is due to have registered.
func (x *Index) Wanted() []*spec.Service { return x.groups.wanted }

// GroupWanting gives the group behind one of those expectations, and nil for any other.
func (x *Index) GroupWanting(e *spec.Service) *Group { return x.groups.wantedBy[e] }

// IntentOf gives the groups that register a service.
func (x *Index) IntentOf(service catalog.ServiceKey) Intent {
	var intent Intent
	for _, g := range slices.Concat(x.groups.byService[strings.ToLower(service.Name)], x.groups.withPatterns) {
		isElsewhere := service.Datacenter != "" && len(g.Datacenters) > 0 && !slices.Contains(g.Datacenters, service.Datacenter)
		if !isElsewhere && g.registers(service.Name) && !slices.Contains(intent, g) {
			intent = append(intent, g)
		}
	}
	return intent
}

func (g *Group) registers(name string) bool {
	return slices.ContainsFunc(g.Services, func(s *spec.Service) bool {
		if s.Name.Known() {
			return strings.EqualFold(s.Name.String(), name)
		}
		return !s.Name.Vacuous() && s.Name.Match(name)
	})
}

// JobOf gives the groups of the job that a file declares. A file without a namespace may have been run in any.
func (x *Index) JobOf(declared *spec.Job) Intent {
	namesakes := x.groups.byJob[declared.Name]
	own := slices.DeleteFunc(slices.Clone(namesakes), func(g *Group) bool { return g.Job.Namespace != declared.Namespace })
	if len(own) == 0 && declared.Namespace == catalog.Default {
		return namesakes
	}
	return own
}

// IntentFor gives the groups that answer for an expectation from a file: those of its job, or else those that register its service.
// A scheduler has no say over what Terraform or an agent's definition registers.
func (x *Index) IntentFor(e *spec.Service) Intent {
	switch e.Origin {
	case spec.NomadFile:
		return slices.DeleteFunc(slices.Clone(x.JobOf(e.Job)), func(g *Group) bool { return g.Name != e.Group || !g.registers(e.Name.String()) })
	case spec.Native:
		return x.IntentOf(catalog.ServiceKey{Scope: e.Scope, Name: e.Name.String()})
	default:
		return nil
	}
}

// WhyNotWanted says why a scheduler does not want what a file expects, or nothing if it does or cannot tell.
// On whether something should run now, the scheduler overrules the file.
func (x *Index) WhyNotWanted(e *spec.Service) string {
	intent := x.IntentFor(e)
	if intent.IsStopped() {
		return intent[0].whyNoneIsWanted()
	}
	if intent.IsKnown() || e.Origin != spec.NomadFile || x.nomad == nil {
		return ""
	}
	switch job := x.JobOf(e.Job); {
	case job.IsKnown() && job[0].Stopped:
		return job[0].whyNoneIsWanted()
	case job.IsKnown():
		return fmt.Sprintf("Nomad runs version %d of the job, which does not have it", job[0].Version)
	case x.nomad.SeesAllGroups:
		return fmt.Sprintf("Nomad has no job %q", e.Job.Name)
	}
	return ""
}

func (g *Group) whyNoneIsWanted() string {
	if g.Stopped {
		return fmt.Sprintf("job %q was stopped on purpose", g.Job.Name)
	}
	return g.Title + " was scaled to 0"
}

// HasNoUseFor reports whether a service's scheduler has stopped it, or knows nothing of it any more. The writer is that of its last instances.
func (x *Index) HasNoUseFor(service catalog.ServiceKey, writer catalog.Writer) bool {
	switch intent := x.IntentOf(service); {
	case intent.IsKnown():
		return intent.IsStopped()
	case writer == catalog.WriterNomad:
		return x.nomad != nil && x.nomad.SeesAllGroups
	case writer == catalog.WriterK8sInject:
		return x.kubernetes != nil && x.kubernetes.Cluster.Sees(KindDeployment, "")
	}
	return false
}
